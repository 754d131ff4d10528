// An old run's trace. Its lines are not events, so they are shown as they are.

import { get } from "../server/api.js";
import { Refresher } from "../server/refresher.js";
import { el, fill } from "../view/dom.js";
import { sentence } from "../view/format.js";
import { jsonView, keepDigits } from "../view/json.js";

export class LegacyTrace {
  #runId;
  #after = 0;
  #foot = el("div.foot");
  element = el("div.preview", this.#foot);
  #refresher;

  /**
   * @param {AbortSignal} signal
   * @param {string} runId
   */
  constructor(signal, runId) {
    this.#runId = runId;
    this.#refresher = new Refresher(signal, () => this.#load(signal), {
      onError: (error) => fill(this.#foot, sentence(error.message)),
    });
    this.#refresher.request();
  }

  /** @param {AbortSignal} signal */
  async #load(signal) {
    const page = await get(
      signal,
      "/api/runs/{run_id}/trace",
      { run_id: this.#runId, after_sequence: this.#after },
      keepDigits,
    );
    this.#after = page.next_sequence;
    if ("events" in page && page.events.length) this.#foot.before(jsonView(page.events));
    const onclick = () => this.#refresher.request();
    fill(this.#foot, page.has_more && el("button", { onclick }, "Show later lines"));
  }
}
