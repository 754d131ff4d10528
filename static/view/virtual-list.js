// A list of any length that draws only the rows in view, and can follow its end.

import { arrange, el } from "./dom.js";

const ROW_PX = 28; // as in timeline.css
const SPARE_ROWS = 8;
// Browsers cap an element's height. Beyond this, a pixel of scrolling stands for more than one.
const TALLEST_PX = 8_000_000;
const NEAR_END_PX = 4;

/**
 * A source has `total`, `at(index)` (undefined until loaded), `need(first, end, isFollowing)`,
 * `render(row)` and `isSelected(row, sequence)`. It may have `decorate(drawn)`.
 */
export class VirtualList {
  isFollowing = true;
  #source = null;
  #handlers;
  #window = el("div.window");
  #spacer = el("div.spacer", this.#window);
  #drawn = new Map();
  #selected = null;
  #cursor = null;
  #target = null;
  #lastTop = 0;
  #frame = null;
  #resizing = new ResizeObserver(() => this.redraw());

  /** `handlers` has `onChoose(row, target)`, `onKey(key, row)` and `onDraw(isAtEnd)`. */
  constructor(handlers) {
    this.#handlers = handlers;
    const attributes = {
      role: "listbox",
      tabindex: 0,
      "aria-label": "Timeline",
      onscroll: () => this.redraw(),
      onclick: (event) => this.#click(event),
      onkeydown: (event) => this.#press(event),
    };
    this.element = el("div.rows", attributes, this.#spacer);
    this.#resizing.observe(this.element);
  }

  setSource(source) {
    this.#source = source;
    this.#drawn.clear();
    this.follow();
  }

  follow() {
    this.isFollowing = true;
    this.#cursor = this.#target = null;
    this.#lastTop = this.element.scrollTop;
    this.redraw();
  }

  markSelected(sequence) {
    this.#selected = sequence;
    if (sequence === null && this.#isAtEnd()) this.isFollowing = true;
    this.redraw();
  }

  /** Stops following, and scrolls as little as brings the row into view. */
  reveal(index) {
    this.isFollowing = false;
    this.#cursor = this.#target = index;
    this.redraw();
  }

  redraw() {
    this.#frame ??= requestAnimationFrame(() => {
      this.#frame = null;
      if (this.#source && this.element.clientHeight) this.#draw();
    });
  }

  close() {
    this.#resizing.disconnect();
    this.#source = null;
  }

  #isAtEnd() {
    const { scrollTop, scrollHeight, clientHeight } = this.element;
    return scrollHeight - scrollTop - clientHeight < NEAR_END_PX;
  }

  #draw() {
    const { total } = this.#source;
    const top = this.#scroll(total * ROW_PX);
    const first = Math.max(0, Math.floor(top / ROW_PX) - SPARE_ROWS);
    const end = Math.min(total, Math.ceil((top + this.element.clientHeight) / ROW_PX) + SPARE_ROWS);
    this.#source.need(first, end, this.isFollowing);
    const drawn = new Map();
    for (let index = first; index < end; index++) drawn.set(index, this.#rowAt(index));
    this.#drawn = drawn;
    this.#window.style.top = `${this.#lastTop + first * ROW_PX - top}px`;
    const entries = [...drawn.values()];
    arrange(
      this.#window,
      entries.map((entry) => entry.element),
    );
    this.#source.decorate?.(entries.filter((entry) => entry.row));
    this.element.setAttribute("aria-activedescendant", drawn.get(this.#cursor)?.element.id ?? "");
    this.#handlers.onDraw(this.#isAtEnd());
  }

  /** Settles the scroll position. Returns how many pixels of rows lie above the view. */
  #scroll(fullHeight) {
    const { element } = this;
    // Before the height changes, while a move can only be the user's.
    if (element.scrollTop !== this.#lastTop && this.#target === null) {
      const isUp = element.scrollTop < this.#lastTop;
      this.isFollowing = this.#isAtEnd() ? this.isFollowing || !isUp : false;
    }
    const height = Math.min(fullHeight, TALLEST_PX);
    const view = element.clientHeight;
    const scale = fullHeight > height ? (fullHeight - view) / (height - view) : 1;
    this.#spacer.style.height = `${height}px`;
    if (this.isFollowing) element.scrollTop = height;
    else if (this.#target !== null) this.#scrollToTarget(view, scale);
    this.#lastTop = element.scrollTop;
    return this.#lastTop * scale;
  }

  #scrollToTarget(view, scale) {
    const [rowTop, top] = [this.#target * ROW_PX, this.element.scrollTop * scale];
    const isFar = rowTop < top - 2 * ROW_PX || rowTop > top + view + ROW_PX;
    const nearest = Math.min(rowTop, Math.max(top, rowTop + ROW_PX - view));
    this.element.scrollTop = (isFar ? rowTop - view / 2 : nearest) / scale;
    this.#target = null;
  }

  #rowAt(index) {
    const row = this.#source.at(index);
    let entry = this.#drawn.get(index);
    if (!entry || entry.row !== row) {
      entry = { row, element: row ? this.#source.render(row) : el("div.row.loading") };
      Object.assign(entry.element, { id: `row-${index}`, role: "option", ariaPosInSet: index + 1 });
    }
    entry.element.ariaSetSize = this.#source.total;
    entry.element.ariaSelected = Boolean(row && this.#source.isSelected(row, this.#selected));
    entry.element.classList.toggle("cursor", index === this.#cursor);
    return entry;
  }

  #click({ target }) {
    for (const [index, { row, element }] of this.#drawn) {
      if (!row || !element.contains(target)) continue;
      this.reveal(index);
      this.#handlers.onChoose(row, target);
    }
  }

  #press(event) {
    if (!this.#source?.total || event.ctrlKey || event.metaKey || event.altKey) return;
    const last = this.#source.total - 1;
    const page = Math.floor(this.element.clientHeight / ROW_PX) - 1;
    const steps = { ArrowDown: 1, j: 1, ArrowUp: -1, k: -1, PageDown: page, PageUp: -page };
    const from = this.#cursor ?? Math.max(...this.#drawn.keys()) + 1;
    const row = this.#cursor === null ? undefined : this.#source.at(this.#cursor);
    if (event.key in steps) this.reveal(Math.max(0, Math.min(last, from + steps[event.key])));
    else if (event.key === "Home") this.reveal(0);
    else if (event.key === "End") this.follow();
    else if (!row || !this.#handlers.onKey(event.key, row)) return;
    event.preventDefault();
  }
}
