// Scrolling over items of any height, of which only a range is drawn. Spacers stand for the rest.
//
// What the reader looks at stays put: whenever heights change, `#settle` either goes to the end or
// moves by as much as the first item in view has. So a scroll position that differs from the one
// left there is the reader's doing.

import { onAbort } from "../signals.js";
import { arrange, el, isInside } from "../view/dom.js";

/** @import { Attributes } from "../view/dom.js" */
/** @import { Range } from "./transcript.js" */

const ITEM_PX = 80; // a guess, and the height of a message that is not loaded, as in the styles
const TALLEST_PX = 8_000_000; // browsers cap an element's height
const NEAR_END_PX = 8;
const REVEAL_MARGIN_PX = 12;

export class Scroller {
  /** The reader has not scrolled away from the end. */
  #isFollowing = true;
  /** @type {Map<number, HTMLElement>} */
  #items = new Map();
  /** @type {Range} */
  #range = { start: 0, end: 0 };
  #itemPx = ITEM_PX;
  #above = el("div");
  #below = el("div");
  #column = el("div.column");
  /** @type {{ element: HTMLElement, top: number } | null} */
  #anchor = null;
  #lastTop = 0;
  #onMove;

  /**
   * @param {AbortSignal} signal
   * @param {() => void} onMove
   */
  constructor(signal, onMove) {
    this.#onMove = onMove;
    /** @type {Attributes} */
    const listeners = { onscroll: () => this.#moved(), onclick: (event) => this.#click(event) };
    this.element = el("div.messages", listeners, this.#column);
    const resizing = new ResizeObserver(() => this.#resized());
    resizing.observe(this.element);
    resizing.observe(this.#column);
    onAbort(signal, () => resizing.disconnect());
  }

  /** Text that is selected holds the view still. */
  get isFollowing() {
    return this.#isFollowing && !this.#selection();
  }

  get isAtEnd() {
    const { scrollTop, scrollHeight, clientHeight } = this.element;
    return scrollHeight - scrollTop - clientHeight < NEAR_END_PX;
  }

  follow() {
    this.#selection()?.removeAllRanges();
    this.#isFollowing = true;
    this.#lastTop = this.element.scrollTop;
    this.#moved();
  }

  /** @param {HTMLElement} item One that is drawn. It goes to the top, and stays there. */
  reveal(item) {
    this.#isFollowing = false;
    this.element.scrollTop = item.offsetTop - REVEAL_MARGIN_PX;
    this.#lastTop = this.element.scrollTop;
    this.#anchor = { element: item, top: item.offsetTop };
  }

  /**
   * @param {Map<number, HTMLElement>} items The range's, and those from `total` on, by index.
   * @param {Range} range
   * @param {number} total
   * @param {HTMLElement} foot
   */
  draw(items, range, total, foot) {
    this.#noteScrolling();
    this.#items = items;
    this.#range = range;
    this.#itemPx = Math.min(ITEM_PX, TALLEST_PX / total);
    this.#above.style.height = `${range.start * this.#itemPx}px`;
    this.#below.style.height = `${(total - range.end) * this.#itemPx}px`;
    // The spacer moves past an answer that has ended. Moving the answer would lay it all out anew.
    this.#below.remove();
    this.#keepingSelection(() => arrange(this.#column, [this.#above, ...items.values(), foot]));
    (items.get(total) ?? foot).before(this.#below);
    this.#settle();
  }

  /** The indexes in view, drawn or not. */
  inView() {
    const { scrollTop, clientHeight } = this.element;
    return { start: this.#indexAt(scrollTop), end: this.#indexAt(scrollTop + clientHeight) + 1 };
  }

  /** The indexes of the items that hold the reader's selection. */
  selected() {
    const selection = this.#selection();
    if (!selection) return [];
    const held = [...this.#items].filter(([, item]) => selection.containsNode(item, true));
    return held.map(([index]) => index);
  }

  /** @param {number} y */
  #indexAt(y) {
    const { start, end } = this.#range;
    if (y < this.#above.offsetHeight) return Math.floor(y / this.#itemPx);
    const beyond = y - this.#below.offsetTop;
    if (beyond >= 0 && beyond < this.#below.offsetHeight) {
      return end + Math.floor(beyond / this.#itemPx);
    }
    const passed = [...this.#items].findLast(([, item]) => !item.hidden && item.offsetTop <= y);
    return passed?.[0] ?? start;
  }

  /**
   * Whoever opens a text wants to read it from where it was cut, not from its end.
   * @param {MouseEvent} event
   */
  #click({ target }) {
    if (isInside(target, "summary, button")) this.#isFollowing = false;
  }

  #resized() {
    this.#moved();
    if (this.isAtEnd) this.#isFollowing = true;
    else if (this.#selection()) this.#isFollowing = false; // or letting go would jump to the end
  }

  #moved() {
    this.#noteScrolling();
    this.#settle();
    this.#onMove();
  }

  #noteScrolling() {
    const { scrollTop } = this.element;
    if (scrollTop === this.#lastTop) return;
    // Content that shrinks pulls the position back too, but leaves it at the end.
    if (scrollTop < this.#lastTop && !this.isAtEnd) this.#isFollowing = false;
    if (scrollTop > this.#lastTop && this.isAtEnd) this.#isFollowing = true;
    this.#lastTop = scrollTop;
    if (this.#anchor && !this.#isInView(this.#anchor.element)) this.#anchor = null;
  }

  #settle() {
    const { element } = this;
    const anchor = this.#anchor;
    if (this.isFollowing) {
      element.scrollTop = element.scrollHeight;
    } else {
      // Also with no shift: a layout halfway through a change may have pulled the position back.
      const shift = anchor?.element.offsetParent ? anchor.element.offsetTop - anchor.top : 0;
      const top = this.#lastTop + shift;
      if (element.scrollTop !== top) element.scrollTop = top;
    }
    this.#lastTop = element.scrollTop;
    const kept = anchor && this.#isInView(anchor.element) && !this.isFollowing;
    const next = kept ? anchor.element : this.#firstInView();
    this.#anchor = next ? { element: next, top: next.offsetTop } : null;
  }

  /** One that is loaded, if there is one: the others are about to change their height. */
  #firstInView() {
    const inView = [...this.#items.values()].filter((item) => this.#isInView(item));
    return inView.find((item) => item.hasChildNodes()) ?? inView[0];
  }

  /** @param {HTMLElement} item */
  #isInView({ offsetParent, offsetTop, offsetHeight }) {
    const top = offsetTop - this.element.scrollTop;
    return offsetParent !== null && top + offsetHeight > 0 && top < this.element.clientHeight;
  }

  #selection() {
    const selection = getSelection();
    const isHere = selection && this.element.contains(selection.anchorNode);
    return isHere && !selection.isCollapsed ? selection : null;
  }

  /**
   * Moving a node drops the selection in it, as when the later of two answers ends first.
   * @param {() => void} change
   */
  #keepingSelection(change) {
    const selection = this.#selection();
    const { anchorNode, anchorOffset = 0, focusNode, focusOffset = 0 } = selection ?? {};
    change();
    if (!selection || !anchorNode?.isConnected || !focusNode?.isConnected) return;
    if (selection.anchorNode === anchorNode && selection.focusNode === focusNode) return;
    selection.setBaseAndExtent(anchorNode, anchorOffset, focusNode, focusOffset);
  }
}
