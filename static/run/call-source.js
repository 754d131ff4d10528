// The rows of the waterfall: one window on the server's calls. It is a TimelineSource.

import { isFailedSpan } from "../failures.js";
import { get } from "../server/api.js";
import { Refresher } from "../server/refresher.js";
import { callRow } from "./call-row.js";

/** @import { Drawn } from "../view/virtual-list.js" */
/** @import { CallRow } from "./call-row.js" */
/** @import { Filter } from "./filters.js" */
/** @import { TimeScale } from "./time-scale.js" */

const WINDOW = 200;

export class Calls {
  total = 0;
  isComplete = false;
  #runId;
  #filter;
  #scale;
  #onChange;
  /** @type {CallRow[]} */
  #rows = [];
  #offset = 0;
  /** How many rows a window has. The server sends fewer if they are very large. */
  #windowSize = WINDOW;
  /**
   * Where the next window starts. Null is the end, wherever that is by then.
   * @type {number | null}
   */
  #nextOffset = null;
  /**
   * The event whose row the server is asked to find, and its answer.
   * @type {{ sequence: number, index: number | null, isAnswered: boolean } | null}
   */
  #lookup = null;
  /** @type {Set<number>} */
  #collapsed = new Set();
  #refresher;

  /**
   * @param {AbortSignal} signal
   * @param {string} runId
   * @param {Filter} filter
   * @param {TimeScale} scale
   * @param {() => void} onChange
   */
  constructor(signal, runId, filter, scale, onChange) {
    this.#runId = runId;
    this.#filter = filter;
    this.#scale = scale;
    this.#onChange = onChange;
    this.#refresher = new Refresher(signal, () => this.#load(signal), { cooldownMs: 30 });
    this.refresh();
  }

  refresh() {
    this.#refresher.request();
  }

  /**
   * @param {number} index
   * @returns {CallRow | undefined}
   */
  at(index) {
    return this.#rows[index - this.#offset];
  }

  /**
   * @param {number} first
   * @param {number} end
   * @param {boolean} isFollowing
   */
  setViewport(first, end, isFollowing) {
    const middle = Math.floor((first + end) / 2);
    this.#nextOffset = isFollowing ? null : Math.max(0, middle - Math.floor(this.#windowSize / 2));
    if (end > first && !(this.at(first) && this.at(end - 1))) this.refresh();
  }

  /** @param {CallRow} row */
  render(row) {
    return callRow(row);
  }

  /** @param {Drawn<CallRow>[]} drawn */
  decorate(drawn) {
    // A short run keeps one scale. In a long one, calls would be too thin to see on it.
    const inView = drawn.map((entry) => entry.row);
    this.#scale.place(drawn, this.total <= WINDOW ? this.#rows : inView);
  }

  /**
   * @param {CallRow} row
   * @param {number | null} sequence
   */
  isSelected(row, sequence) {
    return row.events.some((event) => event.sequence === sequence);
  }

  /** @param {CallRow} row */
  sequenceOf(row) {
    if (isFailedSpan(row) && row.end_sequence) return row.end_sequence;
    return row.start_sequence;
  }

  /**
   * Where the row is not at hand, the answer is null, and a change follows once it is.
   * @param {number} sequence
   */
  locate(sequence) {
    const place = this.#rows.findIndex((row) => this.isSelected(row, sequence));
    if (place >= 0) return this.#offset + place;
    if (this.#lookup?.sequence === sequence) return this.#lookup.index;
    this.#lookup = { sequence, index: null, isAnswered: false };
    this.#collapsed.clear();
    this.refresh();
    return null;
  }

  /** @param {CallRow} row */
  hasChildren(row) {
    return row.children > 0;
  }

  /** @param {CallRow} row */
  setCollapsed(row, isCollapsed = !this.#collapsed.has(row.index)) {
    if (!this.hasChildren(row)) return;
    if (isCollapsed) this.#collapsed.add(row.index);
    else this.#collapsed.delete(row.index);
    this.#lookup = null;
    this.refresh();
  }

  /** @param {AbortSignal} signal */
  async #load(signal) {
    const lookup = this.#lookup?.isAnswered ? null : this.#lookup;
    const collapsed = new Set(this.#collapsed);
    const page = await get(signal, "/api/runs/{run_id}/waterfall", {
      run_id: this.#runId,
      event_type: this.#filter.types,
      failures: this.#filter.failures,
      text: this.#filter.text,
      collapsed: [...collapsed].join(","),
      offset: this.#nextOffset,
      at_sequence: lookup?.sequence,
      limit: WINDOW,
    });
    if (lookup) {
      lookup.index = page.found;
      lookup.isAnswered = true;
    }
    const oldRows = new Map(this.#rows.map((row) => [row.index, row]));
    this.#rows = page.rows.map((loaded) => {
      const row = { ...loaded, isCollapsed: collapsed.has(loaded.index) };
      const old = oldRows.get(row.index);
      // An unchanged row stays the same object, so it is not drawn again.
      return old && isSame(old, row) ? old : row;
    });
    this.#offset = page.offset;
    this.#windowSize = page.rows.length < page.total ? page.rows.length : WINDOW;
    this.total = page.total;
    this.isComplete = true;
    this.#onChange();
  }
}

/**
 * @param {CallRow} old
 * @param {CallRow} row
 */
function isSame(old, row) {
  return JSON.stringify(old) === JSON.stringify(row);
}
