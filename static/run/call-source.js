// The rows of the waterfall: one window on the server's calls. See VirtualList.

import { get, runPath } from "../server/api.js";
import { Refresher } from "../server/refresher.js";
import { callRow, hasGoneWrong } from "./call-row.js";

const WINDOW = 200;

export class Calls {
  total = 0;
  isComplete = false;
  #runId;
  #filter;
  #scale;
  #onChange;
  #rows = [];
  #offset = 0;
  #wantedOffset = null; // null is the end, wherever that is by now
  #sought = null;
  #collapsed = new Set();
  #loading = new Refresher(() => this.#load(), { rest: 30 });

  constructor(runId, { types, failures, text }, scale, onChange) {
    this.#runId = runId;
    this.#filter = { event_type: types.join(","), failures, text };
    this.#scale = scale;
    this.#onChange = onChange;
    this.refresh();
  }

  refresh() {
    this.#loading.request();
  }

  at(index) {
    return this.#rows[index - this.#offset];
  }

  need(first, end, isFollowing) {
    const middle = Math.floor((first + end) / 2);
    this.#wantedOffset = isFollowing ? null : Math.max(0, middle - WINDOW / 2);
    if (end > first && !(this.at(first) && this.at(end - 1))) this.refresh();
  }

  render(row) {
    return callRow(row);
  }

  decorate(drawn) {
    // A short run keeps one scale. In a long one, calls would be too thin to see on it.
    const inView = drawn.map((entry) => entry.row);
    this.#scale.place(drawn, this.total <= WINDOW ? this.#rows : inView);
  }

  isSelected(row, sequence) {
    return row.events.some((event) => event.sequence === sequence);
  }

  sequenceOf(row) {
    return (hasGoneWrong(row) && row.end_sequence) || row.start_sequence;
  }

  /** Where the row is not at hand, the answer is null, and a change follows once it is. */
  locate(sequence) {
    const place = this.#rows.findIndex((row) => this.isSelected(row, sequence));
    if (place >= 0) return this.#offset + place;
    if (this.#sought?.sequence === sequence) return this.#sought.found;
    this.#sought = { sequence, found: null, isAsked: false };
    this.#collapsed.clear();
    this.refresh();
    return null;
  }

  setCollapsed(row, isCollapsed = !this.#collapsed.has(row.index)) {
    if (!row.children) return;
    this.#collapsed[isCollapsed ? "add" : "delete"](row.index);
    this.#sought = null;
    this.refresh();
  }

  close() {
    this.#loading.stop();
  }

  async #load() {
    const sought = this.#sought?.isAsked ? null : this.#sought;
    const collapsed = new Set(this.#collapsed);
    const page = await get(runPath(this.#runId, "waterfall"), {
      ...this.#filter,
      collapsed: [...collapsed].join(","),
      offset: this.#wantedOffset,
      at_sequence: sought?.sequence,
      limit: WINDOW,
    });
    if (sought) Object.assign(sought, { found: page.found, isAsked: true });
    const known = new Map(this.#rows.map((row) => [row.index, row]));
    this.#rows = page.rows.map((row) => {
      row.isCollapsed = collapsed.has(row.index);
      // An unchanged row stays the same object, so it is not drawn again.
      return isSame(known.get(row.index), row) ? known.get(row.index) : row;
    });
    this.#offset = page.offset;
    this.total = page.total;
    this.isComplete = true;
    this.#onChange();
  }
}

function isSame(old, row) {
  return JSON.stringify(old) === JSON.stringify(row);
}
