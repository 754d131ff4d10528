// One call in the waterfall. TimeScale places its bar and runs its timer.

import { isFailedSpan } from "../failures.js";
import { el } from "../view/dom.js";
import { domainOf } from "../view/events.js";
import { formatShort } from "../view/format.js";
import { icon } from "../view/icons.js";

/** @import { Schemas, Span } from "../server/types.js" */
/** @import { IconName } from "../view/icons.js" */
/** @typedef {Schemas["Row"] & { isCollapsed: boolean }} CallRow */

const DEEPEST_INDENT = 8;
/** @type {Record<string, [shape: IconName, word: string]>} */
const RULINGS = {
  "permission.evaluated": ["waiting", "asked"],
  "permission.allowed": ["check", "allowed"],
  "permission.denied": ["denied", "denied"],
};

/** @param {Span} span */
export function kindLabel(span) {
  return span.kind === "llm" ? "model" : span.kind;
}

/** @param {CallRow} row */
export function callRow(row) {
  const isInstant = row.status === "instant";
  const status = isInstant && isFailedSpan(row) ? "failed" : row.status;
  const type = row.events[0].event_type;
  const label = el(
    "span.label",
    el("span.fold", { "data-collapsed": row.isCollapsed }, row.children > 0 && icon("chevron")),
    el("span.state", { role: "img", "aria-label": status, title: status }, icon(status)),
    isInstant ? el("span.instant", type) : el("span.kind", kindLabel(row)),
    row.name && el("span.name", row.name),
    !isInstant && ruling(row),
    row.isCollapsed && el("span.tag", `${row.children} inside`),
    row.orphan && el("span.tag", { title: "Its parent or its start is not in this run" }, "orphan"),
    el("span.summary", { title: detail(row) }, detail(row)),
  );
  label.style.setProperty("--depth", String(Math.min(row.depth, DEEPEST_INDENT)));
  const attributes = {
    "data-sequence": row.start_sequence,
    "data-kind": isInstant ? domainOf(type) : row.kind,
    "data-status": status,
    "data-wrong": isFailedSpan(row),
    "data-instant": isInstant,
  };
  return el("div.row.call", attributes, label, el("span.took"), el("span.track", el("span.span")));
}

/** @param {Span} span */
function ruling({ events }) {
  const last = events.findLast((event) => Object.hasOwn(RULINGS, event.event_type));
  if (!last) return null;
  const [shape, word] = RULINGS[last.event_type];
  const attributes = { title: `Permission ${word}`, "data-ruling": word };
  return el("span.tag.ruling", attributes, icon(shape), word);
}

/** @param {CallRow} row */
function detail({ error, detail, input_tokens, output_tokens }) {
  if (error) return error;
  if (input_tokens === null && output_tokens === null) return detail;
  return `${formatShort(input_tokens)} in, ${formatShort(output_tokens)} out`;
}
