// The rows of the flat event list. See VirtualList for what a source is.

import { get, runPath } from "../server/api.js";
import { Refresher } from "../server/refresher.js";
import { eventRow, isFailure, outline, problemRow } from "../view/events.js";

const MARGIN = 100;
const KEPT_ROWS = 2000;

class EventRows {
  render(row) {
    return row.reason ? problemRow(row) : eventRow(row);
  }

  isSelected(row, sequence) {
    return row.sequence === sequence;
  }

  sequenceOf(row) {
    return row.sequence;
  }
}

/** A whole run, where row n is event n + 1. Only rows near the view or the end are kept. */
export class AllEvents extends EventRows {
  total = 0;
  isComplete = true;
  #runId;
  #onChange;
  #rows = new Map();
  #view = { first: 0, end: 0 };
  #loading = new Refresher(() => this.#load());

  constructor(runId, onChange) {
    super();
    this.#runId = runId;
    this.#onChange = onChange;
  }

  append(events) {
    this.extendTo(events.at(-1).sequence);
    this.#keep(events);
  }

  extendTo(sequence) {
    this.total = Math.max(this.total, sequence);
  }

  at(index) {
    return this.#rows.get(index);
  }

  need(first, end) {
    this.#view = { first, end };
    if (this.#lacksRows()) this.#loading.request();
  }

  locate(sequence) {
    return sequence <= this.total ? sequence - 1 : null;
  }

  close() {
    this.#loading.stop();
  }

  #lacksRows() {
    const { first, end } = this.#view;
    return Array.from({ length: end - first }).some((_, step) => !this.#rows.has(first + step));
  }

  async #load() {
    if (!this.#lacksRows()) return;
    let after = Math.max(0, this.#view.first - MARGIN);
    const end = this.#view.end + MARGIN;
    // Large events make a page end early.
    for (let hasMore = true; hasMore && after < end; ) {
      const window = { after_sequence: after, limit: end - after };
      const page = await get(runPath(this.#runId, "events"), window);
      this.#keep(page.events);
      [after, hasMore] = [page.next_sequence, page.has_more];
    }
    this.#onChange();
  }

  #keep(events) {
    for (const event of events) {
      if (!this.#rows.has(event.sequence - 1)) this.#rows.set(event.sequence - 1, outline(event));
    }
    if (this.#rows.size <= KEPT_ROWS) return;
    const { first, end } = this.#view;
    for (const index of this.#rows.keys()) {
      const isNearView = index >= first - 2 * MARGIN && index < end + 2 * MARGIN;
      if (!isNearView && index < this.total - 2 * MARGIN) this.#rows.delete(index);
    }
  }
}

/** The events that pass a filter, and the log's problems at their places, from a replay. */
export class MatchingEvents extends EventRows {
  isComplete = false;
  #rows = [];
  #unsubscribe;

  constructor(runId, connection, { types, failures, text }, onChange) {
    super();
    const matches = (event) =>
      (!failures || isFailure(event.event_type)) && (!text || mentions(event, text));
    const add = (rows) => {
      for (const row of rows) this.#rows.push(row);
      onChange();
    };
    this.#unsubscribe = connection.subscribe(
      { run_id: runId, event_type: types },
      {
        events: (events) => add(events.filter(matches).map(outline)),
        problem: ({ line, reason }) => add([{ line, reason }]),
        ready: () => {
          this.isComplete = true;
          onChange();
        },
      },
    );
  }

  get total() {
    return this.#rows.length;
  }

  at(index) {
    return this.#rows[index];
  }

  need() {}

  locate(sequence) {
    const index = this.#rows.findLastIndex((row) => row.sequence === sequence);
    return index < 0 ? null : index;
  }

  close() {
    this.#unsubscribe();
  }
}

function mentions({ event_id, event_type, source, data }, text) {
  const escaped = JSON.stringify(text).slice(1, -1);
  return JSON.stringify([event_id, event_type, source, data]).toLowerCase().includes(escaped);
}
