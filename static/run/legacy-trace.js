// An old run's trace. Its lines are not events, so they are shown as they are.

import { get, runPath } from "../server/api.js";
import { Refresher } from "../server/refresher.js";
import { el, fill } from "../view/dom.js";
import { sentence } from "../view/format.js";
import { jsonView, keepDigits } from "../view/json.js";

export class LegacyTrace {
  #runId;
  #after = 0;
  #foot = el("div.foot");
  element = el("div.preview", this.#foot);
  #loading = new Refresher(() => this.#load(), {
    onError: (error) => fill(this.#foot, sentence(error.message)),
  });

  constructor(runId) {
    this.#runId = runId;
    this.#loading.request();
  }

  close() {
    this.#loading.stop();
  }

  async #load() {
    const window = { after_sequence: this.#after };
    const page = await get(runPath(this.#runId, "trace"), window, keepDigits);
    this.#after = page.next_sequence;
    if (page.events.length) this.#foot.before(jsonView(page.events));
    const onclick = () => this.#loading.request();
    fill(this.#foot, page.has_more && el("button", { onclick }, "Show later lines"));
  }
}
