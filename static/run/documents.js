// The documents that the run's manifest lists. A preview is always plain text.

import { get, linkTo, request, throwUnreachable } from "../server/api.js";
import { Refresher } from "../server/refresher.js";
import { el, fill, update } from "../view/dom.js";
import { sentence } from "../view/format.js";
import { icon } from "../view/icons.js";

/** @import { ApiError } from "../server/api.js" */
/** @import { Schemas } from "../server/types.js" */

const PREVIEW_KIB = 128;

export class Documents {
  #runId;
  /** @type {Schemas["Document"][]} */
  #documents = [];
  /** @type {string | undefined} */
  #chosen;
  #list = el("nav", { "aria-label": "Documents" });
  #preview = el("div.preview");
  element = el("div.documents", this.#list, this.#preview);
  #listRefresher;
  #previewRefresher;

  /**
   * @param {AbortSignal} signal
   * @param {string} runId
   */
  constructor(signal, runId) {
    this.#runId = runId;
    /** @param {ApiError} error */
    const onError = (error) => this.#say(sentence(error.message));
    this.#listRefresher = new Refresher(signal, () => this.#loadList(signal), {
      cooldownMs: 1000,
      onError,
    });
    this.#previewRefresher = new Refresher(signal, () => this.#loadPreview(signal), { onError });
    this.#listRefresher.request();
  }

  /** A run that changed may have written a document. */
  setRun() {
    this.#listRefresher.request();
  }

  /** @param {AbortSignal} signal */
  async #loadList(signal) {
    const manifest = await get(signal, "/api/runs/{run_id}/documents", { run_id: this.#runId });
    const oldPaths = this.#documents.map(({ path }) => path);
    const paths = manifest.documents.map(({ path }) => path);
    this.#documents = manifest.documents;
    // Drawn anew only when the list changes, so that the pressed button keeps the focus.
    if (paths.join("\0") !== oldPaths.join("\0")) {
      const buttons = paths.map((path) => this.#button(path));
      fill(this.#list, buttons);
    }
    this.#choose(paths.find((path) => path === this.#chosen) ?? paths[0]);
  }

  /** @param {string | undefined} chosen */
  #choose(chosen) {
    this.#chosen = chosen;
    for (const button of this.#list.querySelectorAll("button")) {
      button.ariaCurrent = button.value === chosen ? "true" : null;
    }
    if (chosen) this.#previewRefresher.request();
    else this.#say("This run has no documents.");
  }

  /** @param {string} path */
  #button(path) {
    const attributes = { value: path, onclick: () => this.#choose(path) };
    return el("button.plain", attributes, icon("document"), el("span", path));
  }

  /** @param {AbortSignal} signal */
  async #loadPreview(signal) {
    const listed = this.#documents.find(({ path }) => path === this.#chosen);
    if (!listed) return;
    const href = linkTo("/api/runs/{run_id}/documents/{path}", {
      run_id: this.#runId,
      path: listed.path,
    });
    const response = await request(href, { signal });
    const { text, isCut } = await readStart(response).catch(throwUnreachable);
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

  /** @param {string} text */
  #say(text) {
    fill(this.#preview, el("p.foot", text));
  }
}

/** @param {Response} response */
async function readStart(response) {
  if (!response.body) return { text: "", isCut: false };
  const reader = response.body.getReader();
  const decoder = new TextDecoder();
  let text = "";
  let room = PREVIEW_KIB * 1024;
  while (room >= 0) {
    const { done, value } = await reader.read();
    if (done) return { text, isCut: false };
    text += decoder.decode(value.subarray(0, room), { stream: true });
    room -= value.length;
  }
  await reader.cancel();
  return { text, isCut: true };
}
