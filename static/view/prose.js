// A text with its line breaks and fenced code blocks, which may still be growing.
//
// - Text is only ever appended to what is drawn, so a reader's selection stays.
// - No element holds much text, and no frame adds much, so layout stays quick at any length.

import { el } from "./dom.js";

const CHARACTERS_A_FRAME = 4000;
const LINE_COST = 20; // what a line adds to layout, in characters
const BLOCK_CHARACTERS = 2000;
const LONGEST_LINE = 8000;
const MOST_BLOCKS = 600; // after which a fence stays text
const OPENING_FENCE = /^ {0,8}(`{3,}|~{3,})([^`]{0,80})$/;
const FENCE_START = /^ {0,8}(`{0,2}|~{0,2})$/;

/** @param {string} start The start of a text, which may end in half of a surrogate pair. */
export function withoutHalfCharacter(start) {
  return start.replace(/[\ud800-\udbff]$/, "");
}

export class Prose {
  element = el("div.prose");
  #text = "";
  #isFinal = false;
  /** How much of the text is drawn. */
  #position = 0;
  #isAtLineStart = true;
  /**
   * The node that the next characters go into.
   * @type {Text | null}
   */
  #node = null;
  #nodeCost = 0;
  /**
   * The code block that is open.
   * @type {{ fence: string, element: HTMLElement } | null}
   */
  #code = null;
  #blocks = 0;
  #hasFences;
  #frameId = 0;

  /** @param {{ hasFences: boolean }} options Without fences, every character is shown. */
  constructor({ hasFences }) {
    this.#hasFences = hasFences;
  }

  /**
   * @param {string} text
   * @param {boolean} isFinal Until then, a last line that may become a fence is held back.
   */
  show(text, isFinal) {
    if (!text.startsWith(this.#text)) this.#clear();
    this.#text = text;
    this.#isFinal = isFinal;
    if (!this.#frameId) this.#draw();
  }

  #clear() {
    this.element.replaceChildren();
    this.#position = 0;
    this.#blocks = 0;
    this.#isAtLineStart = true;
    this.#node = null;
    this.#code = null;
  }

  #draw() {
    this.#frameId = 0;
    let budget = CHARACTERS_A_FRAME;
    while (this.#position < this.#text.length) {
      if (budget <= 0) {
        this.#frameId = requestAnimationFrame(() => this.#draw());
        return;
      }
      const piece = this.#nextPiece();
      if (!this.#take(piece)) return;
      this.#position += piece.length;
      budget -= piece.length + LINE_COST;
      this.#isAtLineStart = piece.endsWith("\n");
    }
  }

  /** The rest of the line, or of a very long line some whole words. */
  #nextPiece() {
    const ahead = this.#text.slice(this.#position, this.#position + BLOCK_CHARACTERS);
    const lineEnd = ahead.indexOf("\n") + 1;
    if (lineEnd) return ahead.slice(0, lineEnd);
    if (ahead.length < BLOCK_CHARACTERS) return ahead;
    const wordEnd = ahead.lastIndexOf(" ") + 1;
    return wordEnd ? ahead.slice(0, wordEnd) : withoutHalfCharacter(ahead);
  }

  /**
   * Returns false if only more text can tell what the piece is.
   * @param {string} piece
   */
  #take(piece) {
    if (this.#hasFences && this.#isAtLineStart) {
      const fence = OPENING_FENCE.exec(piece.trimEnd());
      const isWholeLine = piece.endsWith("\n") || this.#isFinal;
      if (!isWholeLine && (fence || FENCE_START.test(piece))) return false;
      if (fence && this.#takeFence(fence[1], fence[2].trim())) return true;
    }
    this.#write(piece);
    return true;
  }

  /**
   * Returns whether the line opens or closes a block. Inside one, another fence is just code.
   * @param {string} fence
   * @param {string} language
   */
  #takeFence(fence, language) {
    if (this.#code) {
      if (language || !fence.startsWith(this.#code.fence)) return false;
      this.#code = null;
    } else {
      if (this.#blocks >= MOST_BLOCKS) return false;
      this.#blocks += 1;
      this.#code = { fence, element: el("pre", { "data-language": language || null }) };
      this.element.append(this.#code.element);
    }
    this.#node = null;
    return true;
  }

  /** @param {string} piece */
  #write(piece) {
    const room = this.#isAtLineStart ? BLOCK_CHARACTERS : LONGEST_LINE;
    if (!this.#node || this.#nodeCost >= room) {
      this.#node = new Text();
      this.#nodeCost = 0;
      const parent = this.#code?.element ?? this.element;
      parent.append(el(this.#code ? "code" : "div", this.#node));
    }
    this.#node.appendData(piece);
    this.#nodeCost += piece.length + (piece.endsWith("\n") ? LINE_COST : 0);
  }
}
