// JSON in colour. Long strings and long documents are drawn only on request.

import { el, fill } from "./dom.js";
import { formatCount } from "./format.js";

const LINES_AT_ONCE = 300;
const STRING_CHARACTERS = 300;
const LINE = /^( *)("(?:[^"\\]|\\.)*": )?(.*?)(,?)$/s;

/** A reviver for JSON.parse that keeps the digits of integers too large for a double. */
export function keepDigits(_key, value, context) {
  const isRounded = Number.isInteger(value) && !Number.isSafeInteger(value);
  return isRounded && context ? JSON.rawJSON(context.source) : value;
}

export function jsonText(value) {
  return JSON.stringify(value, null, 2);
}

export function jsonView(value) {
  return el("div.json", { tabindex: 0 }, someLines(jsonText(value).split("\n")));
}

function someLines(lines) {
  const rest = lines.slice(LINES_AT_ONCE);
  const onclick = ({ target }) => target.replaceWith(...someLines(rest));
  const more = el("button.more", { onclick }, `${formatCount(rest.length, "more line")}…`);
  return [...lines.slice(0, LINES_AT_ONCE).map(lineView), ...(rest.length ? [more] : [])];
}

function lineView(line) {
  const [, indent, key, value, comma] = LINE.exec(line);
  const view = el("div", key && el("span.key", key), valueView(value), comma);
  view.style.setProperty("--indent", indent.length);
  return view;
}

function valueView(text) {
  if (!text.startsWith('"')) return /^[\w-]/.test(text) ? el("span.literal", text) : text;
  if (text.length <= STRING_CHARACTERS) return el("span.string", text);
  const label = `${formatCount(text.length - STRING_CHARACTERS, "more character")}…`;
  const more = el("button.more", { onclick: () => fill(view, text) }, label);
  const view = el("span.string", text.slice(0, STRING_CHARACTERS), more);
  return view;
}
