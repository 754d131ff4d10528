// The part of a run's conversation that is near the view, and the answers being written.
//
// - `writing` holds exactly the events up to `#sequence`. A delta is added only if it is the very
//   next event, so no text is lost or repeated, however replies and the stream overtake each other.
// - A delta costs no request. Any other event makes the server say what has changed.

import { get } from "../server/api.js";
import { isDelta } from "../server/deltas.js";
import { Refresher } from "../server/refresher.js";
import { keepDigits } from "../view/json.js";

/** @import { ApiError } from "../server/api.js" */
/** @import { RunEvent } from "../server/types.js" */
/** @import { ConversationPage, Message, Unanswered } from "./types.js" */

/** @typedef {{ start: number, end: number }} Range Of messages' indexes, without `end`. */

const PAGE_SIZE = 60;
const MOST_HELD = 1000;

export class Transcript {
  total = 0;
  /** @type {Message[]} */
  writing = [];
  isLoaded = false;
  /** @type {ApiError | null} */
  error = null;
  #runId;
  #onChange;
  /**
   * `asOf` is the last event that the message takes into account.
   * @type {Map<number, { message: Message, unanswered: Unanswered[], asOf: number }>}
   */
  #held = new Map();
  /** @type {Unanswered[]} */
  #unansweredAtEnd = [];
  /** @type {Range} */
  #range = { start: 0, end: 0 };
  #sequence = 0;
  /** The last event that the server's latest reply covered. */
  #repliedAt = 0;
  /** The last event whose effect only the server can tell. */
  #changedAt = 0;
  /**
   * What has come since the latest request began. Its reply may be older than these.
   * @type {RunEvent[] | null}
   */
  #eventsMeanwhile = null;
  /** @type {{ sequence: number, onFound: (index: number) => void } | null} */
  #lookup = null;
  #refresher;

  /**
   * @param {AbortSignal} signal
   * @param {string} runId
   * @param {() => void} onChange
   */
  constructor(signal, runId, onChange) {
    this.#runId = runId;
    this.#onChange = onChange;
    this.#refresher = new Refresher(signal, () => this.#load(signal), {
      cooldownMs: 30,
      onError: (error) => {
        this.error = error;
        onChange();
      },
    });
    this.#refresher.request();
  }

  /** @param {number | null | undefined} index */
  at(index) {
    return index == null ? undefined : this.#held.get(index)?.message;
  }

  /**
   * The calls that wrote nothing, just before a message or, for `total`, after the last.
   * @param {number} index
   */
  unansweredBefore(index) {
    if (index === this.total) return this.#unansweredAtEnd;
    return this.#held.get(index)?.unanswered ?? [];
  }

  /**
   * Loads these messages and their tools' results, and forgets the others.
   * @param {Range} range
   */
  keep(range) {
    this.#range = range;
    this.#forgetUnwanted();
    if (!this.error && this.#firstLacking() !== null) this.#refresher.request();
  }

  /**
   * Finds the message that an event belongs to, if there is one.
   * @param {number} sequence
   * @param {(index: number) => void} onFound An answer being written counts on from `total`.
   */
  locate(sequence, onFound) {
    this.#lookup = { sequence, onFound };
    this.#refresher.request();
  }

  /** @param {RunEvent[]} events */
  append(events) {
    for (const event of events) {
      this.#eventsMeanwhile?.push(event);
      this.#apply(event);
    }
    if (this.#changedAt > this.#repliedAt) this.#refresher.request();
    this.#onChange();
  }

  /** @param {RunEvent} event */
  #apply(event) {
    if (isDelta(event) && event.sequence <= this.#sequence) return;
    const isNext = event.sequence === this.#sequence + 1;
    if (isNext) this.#sequence = event.sequence;
    const isDrawn = isNext && isDelta(event) && this.#write(event);
    if (!isDrawn) this.#changedAt = Math.max(this.#changedAt, event.sequence);
  }

  /**
   * Returns false for the first delta of an answer.
   * @param {RunEvent} delta
   */
  #write({ parent_event_id, data: { kind, text } }) {
    const place = this.writing.findIndex(({ call }) => call?.event_id === parent_event_id);
    if (place < 0) return false;
    if (typeof text !== "string" || !text) return true;
    const type = kind === "reasoning" ? "reasoning" : "text";
    const answer = this.writing[place];
    const last = answer.parts.at(-1);
    const parts =
      last?.type === type
        ? answer.parts.with(-1, { type, content: last.content + text })
        : [...answer.parts, { type, content: text }];
    this.writing[place] = { ...answer, parts };
    return true;
  }

  #wanted() {
    /** @type {Set<number>} */
    const wanted = new Set();
    for (let index = this.#range.start; index < this.#range.end; index++) {
      wanted.add(index);
      for (const { result_index } of this.at(index)?.tools ?? []) wanted.add(result_index ?? index);
    }
    return wanted;
  }

  #forgetUnwanted() {
    const wanted = this.#wanted();
    for (const index of this.#held.keys()) {
      if (!wanted.has(index)) this.#held.delete(index);
    }
  }

  /** The first wanted message that is not held, or may have changed. */
  #firstLacking() {
    const lacking = [...this.#wanted()].filter((index) => {
      const held = this.#held.get(index);
      if (!held) return index < this.total;
      return held.asOf < this.#changedAt && held.message.tools.some(isUnsettled);
    });
    return lacking.length ? Math.min(...lacking) : null;
  }

  /** Where the next page lies, or null if nothing is wanted. */
  #nextPage() {
    if (this.#lookup) return { at_sequence: this.#lookup.sequence };
    if (!this.isLoaded) return { tail: true };
    const offset = this.#firstLacking();
    if (offset !== null) return { offset };
    return this.#changedAt > this.#repliedAt ? { offset: this.total } : null;
  }

  /** @param {AbortSignal} signal */
  async #load(signal) {
    const place = this.#nextPage();
    if (!place) return;
    const lookup = this.#lookup;
    const params = { run_id: this.#runId, limit: PAGE_SIZE, ...place };
    this.#eventsMeanwhile = [];
    try {
      const page = await get(signal, "/api/runs/{run_id}/conversation", params, keepDigits);
      this.#take(page, this.#eventsMeanwhile);
      if (lookup && lookup === this.#lookup) {
        this.#lookup = null;
        const index = this.#indexIn(page, lookup.sequence);
        if (index !== null) lookup.onFound(index);
      }
    } finally {
      this.#eventsMeanwhile = null;
    }
    if (this.#changedAt > this.#repliedAt) this.#refresher.request();
    this.#onChange();
  }

  /**
   * @param {ConversationPage} page
   * @param {RunEvent[]} eventsMeanwhile
   */
  #take(page, eventsMeanwhile) {
    // A tab in the background draws nothing, so nothing calls `keep`.
    if (this.#held.size > MOST_HELD) this.#forgetUnwanted();
    /** @param {number} index */
    const before = (index) => page.unanswered.filter((call) => call.before_index === index);
    for (const [place, message] of page.messages.entries()) {
      const index = page.offset + place;
      this.#held.set(index, { message, unanswered: before(index), asOf: page.last_sequence });
    }
    if (!page.has_more || page.total > this.total) this.#unansweredAtEnd = before(page.total);
    this.total = page.total;
    this.writing = page.writing;
    this.isLoaded = true;
    this.error = null;
    this.#sequence = page.last_sequence;
    this.#repliedAt = page.last_sequence;
    // Deltas that could not be placed when they came may fit now.
    this.#changedAt = Math.min(this.#changedAt, page.last_sequence);
    for (const event of eventsMeanwhile) this.#apply(event);
  }

  /**
   * @param {ConversationPage} page
   * @param {number} sequence
   */
  #indexIn({ writing, focus, total }, sequence) {
    const place = writing.findIndex(({ call }) => call?.sequence === sequence);
    return place < 0 ? focus : total + place;
  }
}

/** @param {Message["tools"][number]} tool */
function isUnsettled({ status, result_index }) {
  return result_index === null || ["asked", "open", "answered"].includes(status);
}
