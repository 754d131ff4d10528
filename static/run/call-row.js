// One call in the waterfall. TimeScale places its bar and runs its timer.

import { isFailedSpan } from "../failures.js";
import { el } from "../view/dom.js";
import { domainOf } from "../view/events.js";
import { formatTokens } from "../view/format.js";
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
export function kindLabel({ kind, operation, events }) {
  if (operation === "embeddings" || operation === "guardrail") return operation;
  if (events[0].event_type === "agent.handoff") return "handoff";
  return kind === "llm" ? "model" : kind;
}

/** @param {CallRow} row */
export function callRow(row) {
  const isInstant = row.status === "instant";
  const status = isInstant && isFailedSpan(row) ? "failed" : row.status;
  const type = row.events[0].event_type;
  const kind = kindLabel(row);
  const label = el(
    "span.label",
    el("span.fold", { "data-collapsed": row.isCollapsed }, row.children > 0 && icon("chevron")),
    el("span.state", { role: "img", "aria-label": status, title: status }, icon(status)),
    kind === "event" ? el("span.instant", type) : el("span.kind", kind),
    row.name && el("span.name", row.name),
    !isInstant && ruling(row),
    remarks(row).map((words) => el("span.tag.remark", words)),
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

/**
 * What is out of the ordinary about a model call.
 * @param {Span} span
 */
function remarks({ attempts, finish_reason, cached }) {
  return [
    (attempts ?? 1) > 1 && `${attempts} attempts`,
    finish_reason === "length" && "cut at its limit",
    finish_reason === "content_filter" && "filtered",
    cached && "cache hit",
  ].filter(Boolean);
}

/** @param {CallRow} row */
function detail(row) {
  if (row.status === "cancelled") return ["cancelled", row.error].filter(Boolean).join(": ");
  if (row.error) return row.error;
  if (row.writing) return row.writing === "reasoning" ? "reasoning…" : "writing…";
  if (row.input_tokens === null && row.output_tokens === null) return row.detail;
  return formatTokens(row);
}
