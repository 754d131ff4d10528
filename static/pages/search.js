// Events of all runs that have some words, newest first.

import { runLink } from "../routes.js";
import { get } from "../server/api.js";
import { Refresher } from "../server/refresher.js";
import { el, fill } from "../view/dom.js";
import { eventType, outline } from "../view/events.js";
import { formatCount, formatMoment, sentence } from "../view/format.js";

export class SearchPage {
  #text;
  #cursor = null;
  #hits = el("div.card.hits");
  #foot = el("div.foot", "Searching…");
  #loading = new Refresher(() => this.#load(), {
    onError: (error) => fill(this.#foot, sentence(error.message)),
  });

  constructor(text) {
    this.#text = text;
    this.element = el("div.sheet", el("h1", `Events with ${text}`), this.#hits, this.#foot);
    this.#loading.request();
  }

  close() {
    this.#loading.stop();
  }

  async #load() {
    const found = await get("api/search", { q: this.#text, cursor: this.#cursor });
    if (!this.#cursor) fill(this.#hits);
    this.#cursor = found.next_cursor;
    this.#hits.append(...found.events.map(hit));
    const onclick = () => {
      fill(this.#foot, "Searching…");
      this.#loading.request();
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
