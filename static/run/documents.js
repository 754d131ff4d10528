// The documents that the run's manifest lists. A preview is always plain text.

import { get, request, runPath, unreachable } from "../server/api.js";
import { Refresher } from "../server/refresher.js";
import { el, fill, update } from "../view/dom.js";
import { sentence } from "../view/format.js";
import { icon } from "../view/icons.js";

const PREVIEW_KIB = 128;

export class Documents {
  #runId;
  #documents = [];
  #chosen = null;
  #list = el("nav", { "aria-label": "Documents" });
  #preview = el("div.preview");
  element = el("div.documents", this.#list, this.#preview);
  #listing = new Refresher(() => this.#loadList(), {
    rest: 1000,
    onError: (error) => this.#say(sentence(error.message)),
  });
  #previewing = new Refresher(() => this.#loadPreview(), {
    onError: (error) => this.#say(sentence(error.message)),
  });

  constructor(runId) {
    this.#runId = runId;
    this.refresh();
  }

  refresh() {
    this.#listing.request();
  }

  close() {
    this.#listing.stop();
    this.#previewing.stop();
  }

  async #loadList() {
    this.#documents = (await get(runPath(this.#runId, "documents"))).documents;
    const paths = this.#documents.map(({ path }) => path);
    this.#choose(paths.includes(this.#chosen) ? this.#chosen : paths[0]);
  }

  #choose(chosen) {
    this.#chosen = chosen;
    const paths = this.#documents.map(({ path }) => path);
    const buttons = [...this.#list.children];
    // Drawn anew only when the list changes, so that the pressed button keeps the focus.
    if (paths.join("\0") !== buttons.map((button) => button.value).join("\0")) {
      fill(
        this.#list,
        paths.map((path) => this.#button(path)),
      );
    }
    for (const button of this.#list.children) button.ariaCurrent = button.value === chosen || null;
    if (chosen) this.#previewing.request();
    else this.#say("This run has no documents.");
  }

  #button(path) {
    const attributes = { value: path, onclick: () => this.#choose(path) };
    return el("button.plain", attributes, icon("document"), el("span", path));
  }

  async #loadPreview() {
    const listed = this.#documents.find(({ path }) => path === this.#chosen);
    if (!listed) return;
    const href = runPath(this.#runId, "documents", ...listed.path.split("/"));
    const { text, isCut } = await readStart(await request(href)).catch(unreachable);
    const facts = [
      listed.description,
      `for ${listed.audience}`,
      `${listed.sensitivity} sensitivity`,
    ];
    update(
      this.#preview,
      el(
        "header",
        el("span.muted", facts.filter(Boolean).join(" · ")),
        el("a", { href, download: true }, "Download"),
      ),
      text.includes("\0") ? el("p.foot", "This is not text.") : el("pre", { tabindex: 0 }, text),
      isCut && el("p.foot", `This is the first ${PREVIEW_KIB} KiB. The download has the rest.`),
    );
  }

  #say(text) {
    fill(this.#preview, el("p.foot", text));
  }
}

async function readStart(response) {
  const [reader, decoder] = [response.body.getReader(), new TextDecoder()];
  let text = "";
  for (let room = PREVIEW_KIB * 1024; room >= 0; ) {
    const { done, value } = await reader.read();
    if (done) return { text, isCut: false };
    text += decoder.decode(value.subarray(0, room), { stream: true });
    room -= value.length;
  }
  await reader.cancel();
  return { text, isCut: true };
}
