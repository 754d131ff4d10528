// A list of any length that draws only the rows in view, and can follow its end.
//
// Methods only note what is wanted. The DOM is drawn and scrolled once a frame, in `#draw`, so a
// scroll position that differs from the one left there is the user's doing.

import { onAbort } from "../signals.js";
import { arrange, el } from "./dom.js";

/** @import { Attributes } from "./dom.js" */

/**
 * Where the rows come from. A row is only ever handed back to the source that gave it, and is drawn
 * again only when `at` gives another object.
 * @template Row
 * @typedef {{
 *   total: number,
 *   at(index: number): Row | undefined,
 *   setViewport?(first: number, end: number, isFollowing: boolean): void,
 *   render(row: Row): HTMLElement,
 *   isSelected(row: Row, sequence: number | null): boolean,
 *   decorate?(drawn: Drawn<Row>[]): void,
 * }} Source
 */

/**
 * @template Row
 * @typedef {{ row: Row, element: HTMLElement }} Drawn
 */

/**
 * @template Row
 * @typedef {object} Handlers
 * @property {(row: Row, target: Node) => void} onChoose
 * @property {(key: string, row: Row) => boolean} onKey Returns whether it used the key.
 * @property {(isAtEnd: boolean) => void} onDraw
 */

const ROW_PX = 28; // as in timeline.css
const SPARE_ROWS = 8;
// Browsers cap an element's height. Beyond this, a pixel of scrolling stands for more than one.
const TALLEST_PX = 8_000_000;
const NEAR_END_PX = 4;

/** @template {object} Row */
export class VirtualList {
  isFollowing = true;
  #signal;
  #handlers;
  /** @type {Source<Row> | null} */
  #source = null;
  #window = el("div.window");
  #spacer = el("div.spacer", this.#window);
  /**
   * By index. A row that is not loaded yet is drawn as a placeholder.
   * @type {Map<number, Drawn<Row | undefined>>}
   */
  #drawn = new Map();
  /** @type {number | null} */
  #selectedSequence = null;
  /**
   * The index of the row that the keyboard is on.
   * @type {number | null}
   */
  #cursor = null;
  /**
   * The index of the row that the next frame scrolls to.
   * @type {number | null}
   */
  #target = null;
  #lastTop = 0;
  #frameId = 0;

  /**
   * @param {AbortSignal} signal
   * @param {Handlers<Row>} handlers
   */
  constructor(signal, handlers) {
    this.#signal = signal;
    this.#handlers = handlers;
    /** @type {Attributes} */
    const attributes = {
      role: "listbox",
      tabindex: 0,
      "aria-label": "Timeline",
      onscroll: () => this.redraw(),
      onclick: (event) => this.#click(event),
      onkeydown: (event) => this.#press(event),
    };
    this.element = el("div.rows", attributes, this.#spacer);
    const resizing = new ResizeObserver(() => this.redraw());
    resizing.observe(this.element);
    onAbort(signal, () => {
      resizing.disconnect();
      cancelAnimationFrame(this.#frameId);
    });
  }

  /** @param {Source<Row> | null} source */
  setSource(source) {
    this.#source = source;
    this.#drawn.clear();
    this.follow();
  }

  follow() {
    this.isFollowing = true;
    this.#cursor = null;
    this.#target = null;
    this.#lastTop = this.element.scrollTop;
    this.redraw();
  }

  /** @param {number | null} sequence */
  markSelected(sequence) {
    this.#selectedSequence = sequence;
    if (sequence === null && this.#isAtEnd()) this.isFollowing = true;
    this.redraw();
  }

  /**
   * Stops following, and scrolls as little as brings the row into view.
   * @param {number} index
   */
  reveal(index) {
    this.isFollowing = false;
    this.#cursor = index;
    this.#target = index;
    this.redraw();
  }

  redraw() {
    if (this.#frameId || this.#signal.aborted) return;
    this.#frameId = requestAnimationFrame(() => {
      this.#frameId = 0;
      if (this.#source && this.element.clientHeight) this.#draw(this.#source);
    });
  }

  #isAtEnd() {
    const { scrollTop, scrollHeight, clientHeight } = this.element;
    return scrollHeight - scrollTop - clientHeight < NEAR_END_PX;
  }

  /** @param {Source<Row>} source */
  #draw(source) {
    const { total } = source;
    const top = this.#scroll(total * ROW_PX);
    const first = Math.max(0, Math.floor(top / ROW_PX) - SPARE_ROWS);
    const end = Math.min(total, Math.ceil((top + this.element.clientHeight) / ROW_PX) + SPARE_ROWS);
    source.setViewport?.(first, end, this.isFollowing);
    /** @type {Map<number, Drawn<Row | undefined>>} */
    const drawn = new Map();
    for (let index = first; index < end; index++) drawn.set(index, this.#drawRow(source, index));
    this.#drawn = drawn;
    this.#window.style.top = `${this.#lastTop + first * ROW_PX - top}px`;
    const entries = [...drawn.values()];
    const elements = entries.map((entry) => entry.element);
    arrange(this.#window, elements);
    source.decorate?.(entries.filter(isLoaded));
    const active = this.#cursor === null ? undefined : drawn.get(this.#cursor);
    this.element.setAttribute("aria-activedescendant", active?.element.id ?? "");
    this.#handlers.onDraw(this.#isAtEnd());
  }

  /**
   * Settles the scroll position. Returns how many pixels of rows lie above the view.
   * @param {number} fullHeight
   */
  #scroll(fullHeight) {
    const { element } = this;
    // Before the height changes, while a move can only be the user's.
    if (element.scrollTop !== this.#lastTop && this.#target === null) {
      if (!this.#isAtEnd()) this.isFollowing = false;
      else if (element.scrollTop > this.#lastTop) this.isFollowing = true;
    }
    const height = Math.min(fullHeight, TALLEST_PX);
    const view = element.clientHeight;
    const scale = fullHeight > height ? (fullHeight - view) / (height - view) : 1;
    this.#spacer.style.height = `${height}px`;
    if (this.isFollowing) element.scrollTop = height;
    else if (this.#target !== null) this.#scrollToRow(this.#target, view, scale);
    this.#lastTop = element.scrollTop;
    return this.#lastTop * scale;
  }

  /**
   * @param {number} index
   * @param {number} view The list's height.
   * @param {number} scale Pixels of rows for each pixel of scrolling.
   */
  #scrollToRow(index, view, scale) {
    const rowTop = index * ROW_PX;
    const top = this.element.scrollTop * scale;
    const isFar = rowTop < top - 2 * ROW_PX || rowTop > top + view + ROW_PX;
    const nearest = Math.min(rowTop, Math.max(top, rowTop + ROW_PX - view));
    const centred = rowTop - view / 2;
    this.element.scrollTop = (isFar ? centred : nearest) / scale;
    this.#target = null;
  }

  /**
   * @param {Source<Row>} source
   * @param {number} index
   */
  #drawRow(source, index) {
    const row = source.at(index);
    let entry = this.#drawn.get(index);
    if (!entry || entry.row !== row) {
      entry = { row, element: row ? source.render(row) : el("div.row.loading") };
      entry.element.id = `row-${index}`;
      entry.element.role = "option";
      entry.element.ariaPosInSet = String(index + 1);
    }
    const isSelected = row !== undefined && source.isSelected(row, this.#selectedSequence);
    entry.element.ariaSetSize = String(source.total);
    entry.element.ariaSelected = String(isSelected);
    entry.element.classList.toggle("cursor", index === this.#cursor);
    return entry;
  }

  /** @param {MouseEvent} event */
  #click({ target }) {
    if (!(target instanceof Node)) return;
    for (const [index, { row, element }] of this.#drawn) {
      if (!row || !element.contains(target)) continue;
      this.reveal(index);
      this.#handlers.onChoose(row, target);
    }
  }

  /** @param {KeyboardEvent} event */
  #press(event) {
    if (!this.#source?.total || event.ctrlKey || event.metaKey || event.altKey) return;
    if (this.#useKey(this.#source, event.key)) event.preventDefault();
  }

  /**
   * Returns whether the key means something here.
   * @param {Source<Row>} source
   * @param {string} key
   */
  #useKey(source, key) {
    const page = Math.floor(this.element.clientHeight / ROW_PX) - 1;
    /** @type {Record<string, number>} */
    const steps = { ArrowDown: 1, j: 1, ArrowUp: -1, k: -1, PageDown: page, PageUp: -page };
    if (key in steps) {
      const from = this.#cursor ?? Math.max(...this.#drawn.keys()) + 1;
      this.reveal(Math.max(0, Math.min(source.total - 1, from + steps[key])));
      return true;
    }
    if (key === "Home") {
      this.reveal(0);
      return true;
    }
    if (key === "End") {
      this.follow();
      return true;
    }
    if (this.#cursor === null) return false;
    const row = source.at(this.#cursor);
    return row !== undefined && this.#handlers.onKey(key, row);
  }
}

/**
 * @template Row
 * @param {Drawn<Row | undefined>} entry
 * @returns {entry is Drawn<Row>}
 */
function isLoaded(entry) {
  return entry.row !== undefined;
}
