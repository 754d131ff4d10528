// Events of all runs that have some words, newest first.

import { runLink } from "../links.js";
import { get } from "../server/api.js";
import { Refresher } from "../server/refresher.js";
import { el, fill } from "../view/dom.js";
import { eventType, outline } from "../view/events.js";
import { formatCount, formatMoment, sentence } from "../view/format.js";

/** @import { RunEvent } from "../server/types.js" */

export class SearchPage {
  #text;
  /** @type {string | null} */
  #cursor = null;
  #hits = el("div.card.hits");
  #foot = el("div.foot", "Searching…");
  #refresher;

  /**
   * @param {AbortSignal} signal
   * @param {string} text
   */
  constructor(signal, text) {
    this.#text = text;
    this.#refresher = new Refresher(signal, () => this.#load(signal), {
      onError: (error) => fill(this.#foot, sentence(error.message)),
    });
    this.element = el("div.sheet", el("h1", `Events with ${text}`), this.#hits, this.#foot);
    this.#refresher.request();
  }

  /** @param {AbortSignal} signal */
  async #load(signal) {
    const found = await get(signal, "/api/search", { q: this.#text, cursor: this.#cursor });
    if (!this.#cursor) fill(this.#hits);
    this.#cursor = found.next_cursor;
    this.#hits.append(...found.events.map(hit));
    const onclick = () => {
      fill(this.#foot, "Searching…");
      this.#refresher.request();
    };
    fill(
      this.#foot,
      found.indexing && el("p", "Some events are not indexed yet, so hits may be missing."),
      this.#cursor
        ? el("button", { onclick }, "Show older events")
        : el("p", `${formatCount(this.#hits.childElementCount, "event")} found.`),
    );
  }
}

/** @param {RunEvent} event */
function hit(event) {
  return el(
    "a.hit",
    { href: runLink(event.run_id, event.sequence) },
    el("time", formatMoment(event.timestamp)),
    el("strong", `${event.run_id} #${event.sequence}`),
    eventType(event.event_type),
    el("span.summary", outline(event).summary),
  );
}
