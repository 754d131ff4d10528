// A text of which only the start is drawn until the reader asks for the rest.

import { el, setText } from "../view/dom.js";
import { formatNumber } from "../view/format.js";
import { Prose, withoutHalfCharacter } from "../view/prose.js";

/** @typedef {{ characters: number, lines: number, hasFences: boolean }} Style */

/** @type {Style} */
export const SPEECH = { characters: 6000, lines: 150, hasFences: true };
/** @type {Style} */
export const DATA = { characters: 600, lines: 8, hasFences: false };

// Hiding less than this is not worth a click.
const SLACK = 80;

export class LongText {
  #style;
  #prose;
  #text = "";
  #isWhole = false;
  #more = el("button.more", { hidden: true, onclick: () => this.#showWhole() });

  /** @param {Style} style */
  constructor(style) {
    this.#style = style;
    this.#prose = new Prose(style);
    this.element = el("div.long-text", { tabindex: -1 }, this.#prose.element, this.#more);
  }

  /**
   * @param {string} text
   * @param {boolean} [isGrowing] What the reader has seen being written is never cut afterwards.
   */
  show(text, isGrowing = false) {
    this.#text = text;
    this.#isWhole ||= isGrowing;
    const start = this.#isWhole ? text : startOf(text, this.#style);
    const isCut = start.length < text.length;
    this.#prose.show(start, !isCut && !isGrowing);
    this.#more.hidden = !isCut;
    setText(this.#more, isCut ? `Show all ${formatNumber(text.length)} characters` : "");
    return this;
  }

  #showWhole() {
    this.#isWhole = true;
    this.element.focus({ preventScroll: true }); // the button is about to go
    this.show(this.#text);
  }
}

/**
 * @param {string} text
 * @param {Style} style
 */
function startOf(text, { characters, lines }) {
  const start = text.slice(0, characters).split("\n", lines).join("\n");
  if (text.length - start.length < SLACK) return text;
  return withoutHalfCharacter(start);
}
