// JSON in colour. Long strings and long documents are drawn only on request.

import { el, fill } from "./dom.js";
import { formatCount } from "./format.js";

/** @typedef {JSON & { rawJSON(text: string): object }} JsonWithSource Newer than TypeScript's types. */

const LINES_AT_ONCE = 300;
const STRING_CHARACTERS = 300;
// Matches any text: its indent, key, value and comma may each be empty.
const LINE = /^( *)("(?:[^"\\]|\\.)*": )?(.*?)(,?)$/s;

/**
 * A reviver for JSON.parse that keeps the digits of integers too large for a double.
 * @param {string} _key
 * @param {unknown} value
 * @param {{ source: string }} [context] Given by the browsers that have `JSON.rawJSON`.
 */
export function keepDigits(_key, value, context) {
  const isRounded = Number.isInteger(value) && !Number.isSafeInteger(value);
  if (!isRounded || !context) return value;
  return /** @type {JsonWithSource} */ (JSON).rawJSON(context.source);
}

/** @param {unknown} value */
export function jsonText(value) {
  return JSON.stringify(value, null, 2);
}

/** @param {unknown} value */
export function jsonView(value) {
  return el("div.json", { tabindex: 0 }, someLines(jsonText(value).split("\n")));
}

/**
 * @param {string[]} lines
 * @returns {HTMLElement[]}
 */
function someLines(lines) {
  const views = lines.slice(0, LINES_AT_ONCE).map(lineView);
  const rest = lines.slice(LINES_AT_ONCE);
  if (!rest.length) return views;
  const onclick = () => more.replaceWith(...someLines(rest));
  const more = el("button.more", { onclick }, `${formatCount(rest.length, "more line")}…`);
  return [...views, more];
}

/** @param {string} line */
function lineView(line) {
  const [, indent, key, value, comma] = /** @type {RegExpExecArray} */ (LINE.exec(line));
  const view = el("div", key && el("span.key", key), valueView(value), comma);
  view.style.setProperty("--indent", String(indent.length));
  return view;
}

/**
 * @param {string} text
 * @returns {HTMLElement | string}
 */
function valueView(text) {
  if (/^[\w-]/.test(text)) return el("span.literal", text);
  if (!text.startsWith('"')) return text; // a bracket
  if (text.length <= STRING_CHARACTERS) return el("span.string", text);
  const label = `${formatCount(text.length - STRING_CHARACTERS, "more character")}…`;
  const more = el("button.more", { onclick: () => fill(view, text) }, label);
  const view = el("span.string", text.slice(0, STRING_CHARACTERS), more);
  return view;
}
