// The rows of the flat event list. Each class is a TimelineSource.

import { isFailure } from "../failures.js";
import { get } from "../server/api.js";
import { WITHOUT_DELTAS } from "../server/deltas.js";
import { Refresher } from "../server/refresher.js";
import { eventRow, outline, problemRow } from "../view/events.js";

/** @import { Connection } from "../server/connection.js" */
/** @import { Problem, RunEvent } from "../server/types.js" */
/** @import { Outline } from "../view/events.js" */
/** @import { Filter } from "./filters.js" */
/** @typedef {Outline | Problem} Row */

const MARGIN = 100;
const KEPT_ROWS = 2000;

class EventRows {
  /** @param {Row} row */
  render(row) {
    return "reason" in row ? problemRow(row) : eventRow(row);
  }

  /**
   * @param {Row} row
   * @param {number | null} sequence
   */
  isSelected(row, sequence) {
    return "sequence" in row && row.sequence === sequence;
  }

  /** @param {Row} row */
  sequenceOf(row) {
    return "sequence" in row ? row.sequence : null;
  }
}

/** A whole run without deltas, where row n is event n + 1. Only rows near the view or the end are kept. */
export class AllEvents extends EventRows {
  total = 0;
  isComplete = true;
  #runId;
  #onChange;
  /** @type {Map<number, Outline>} */
  #rows = new Map();
  #viewport = { first: 0, end: 0 };
  #refresher;

  /**
   * @param {AbortSignal} signal
   * @param {string} runId
   * @param {() => void} onChange
   */
  constructor(signal, runId, onChange) {
    super();
    this.#runId = runId;
    this.#onChange = onChange;
    this.#refresher = new Refresher(signal, () => this.#load(signal));
  }

  /** @param {RunEvent[]} events At least one. */
  append(events) {
    this.extendTo(events[events.length - 1].sequence);
    this.#keep(events);
  }

  /** @param {number} sequence */
  extendTo(sequence) {
    this.total = Math.max(this.total, sequence);
  }

  /** @param {number} index */
  at(index) {
    return this.#rows.get(index);
  }

  /**
   * @param {number} first
   * @param {number} end
   */
  setViewport(first, end) {
    this.#viewport = { first, end };
    if (this.#lacksRows()) this.#refresher.request();
  }

  /** @param {number} sequence */
  locate(sequence) {
    return sequence <= this.total ? sequence - 1 : null;
  }

  #lacksRows() {
    const { first, end } = this.#viewport;
    for (let index = first; index < end; index++) {
      if (!this.#rows.has(index)) return true;
    }
    return false;
  }

  /** @param {AbortSignal} signal */
  async #load(signal) {
    if (!this.#lacksRows()) return;
    let after = Math.max(0, this.#viewport.first - MARGIN);
    const end = this.#viewport.end + MARGIN;
    // Large events make a page end early.
    while (after < end) {
      const page = await get(signal, "/api/runs/{run_id}/events", {
        run_id: this.#runId,
        after_sequence: after,
        limit: end - after,
      });
      this.#keep(page.events);
      if (!page.has_more) break;
      after = page.next_sequence;
    }
    this.#onChange();
  }

  /** @param {RunEvent[]} events */
  #keep(events) {
    for (const event of events) {
      if (!this.#rows.has(event.sequence - 1)) this.#rows.set(event.sequence - 1, outline(event));
    }
    if (this.#rows.size <= KEPT_ROWS) return;
    const { first, end } = this.#viewport;
    for (const index of this.#rows.keys()) {
      const isNearView = index >= first - 2 * MARGIN && index < end + 2 * MARGIN;
      if (!isNearView && index < this.total - 2 * MARGIN) this.#rows.delete(index);
    }
  }
}

/** The events that pass a filter, and the log's problems at their places, from a replay. */
export class MatchingEvents extends EventRows {
  isComplete = false;
  /** @type {Row[]} */
  #rows = [];

  /**
   * @param {AbortSignal} signal
   * @param {string} runId
   * @param {Connection} connection
   * @param {Filter} filter
   * @param {() => void} onChange
   */
  constructor(signal, runId, connection, filter, onChange) {
    super();
    const query = { run_id: runId, event_type: [...filter.types, WITHOUT_DELTAS] };
    connection.subscribe(signal, query, {
      events: (events) => {
        for (const event of events) {
          if (matches(event, filter)) this.#rows.push(outline(event));
        }
        onChange();
      },
      problem: (problem) => {
        this.#rows.push(problem);
        onChange();
      },
      ready: () => {
        this.isComplete = true;
        onChange();
      },
    });
  }

  get total() {
    return this.#rows.length;
  }

  /** @param {number} index */
  at(index) {
    return this.#rows[index];
  }

  /** @param {number} sequence */
  locate(sequence) {
    const index = this.#rows.findLastIndex((row) => this.isSelected(row, sequence));
    return index < 0 ? null : index;
  }
}

/**
 * The server has applied the filter's types.
 * @param {RunEvent} event
 * @param {Filter} filter
 */
function matches(event, { failures, text }) {
  if (failures && !isFailure(event.event_type)) return false;
  return !text || mentions(event, text);
}

/**
 * @param {RunEvent} event
 * @param {string} text
 */
function mentions({ event_id, event_type, source, data }, text) {
  const escaped = JSON.stringify(text).slice(1, -1);
  return JSON.stringify([event_id, event_type, source, data]).toLowerCase().includes(escaped);
}
