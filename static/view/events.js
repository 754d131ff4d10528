// An event on one line.

import { isFailure } from "../failures.js";
import { el } from "./dom.js";
import { formatDuration, formatExactClock, formatNumber } from "./format.js";
import { icon } from "./icons.js";

/** @import { Problem, RunEvent } from "../server/types.js" */
/** @typedef {ReturnType<typeof outline>} Outline */

const SUMMARY_CHARACTERS = 240;
const SUMMARY_KEYS = 8;
const LEADING_KEYS = ["tool_name", "hook_name", "agent_name", "model", "error_message", "reason"];

/** @param {string} eventType */
export function domainOf(eventType) {
  return eventType.split(".", 1)[0];
}

/**
 * All that a row needs, which is small however large the event is.
 * @param {RunEvent} event
 */
export function outline({ sequence, timestamp, event_type, duration_ms, data }) {
  return { sequence, timestamp, event_type, duration_ms, summary: summarize(data) };
}

/** @param {string} type */
export function eventType(type) {
  const isFailed = isFailure(type);
  const attributes = { "data-kind": domainOf(type), "data-status": isFailed && "failed" };
  return el("span.type", attributes, icon(isFailed ? "failed" : "dot"), el("span", type));
}

/** @param {Outline} event */
export function eventRow(event) {
  return el(
    "div.row.event",
    { "data-sequence": event.sequence, "data-wrong": isFailure(event.event_type) },
    el("span.sequence", formatNumber(event.sequence)),
    el("time", formatExactClock(event.timestamp)),
    eventType(event.event_type),
    el("span.summary", event.summary),
    el("span.took", event.duration_ms != null && formatDuration(event.duration_ms)),
  );
}

/** @param {Problem} problem */
export function problemRow({ line, reason }) {
  const text = `Line ${formatNumber(line)}: ${reason}`;
  return el("div.row.problem", { title: text }, icon("corrupt"), el("span", text));
}

/** @param {RunEvent["data"]} data */
function summarize(data) {
  const parts = [];
  for (const key of new Set([...LEADING_KEYS, ...Object.keys(data)])) {
    const value = data[key];
    if (value == null) continue;
    const text = typeof value === "string" ? value : JSON.stringify(value);
    parts.push(LEADING_KEYS.includes(key) ? text : `${key}=${text}`);
    if (parts.length === SUMMARY_KEYS) break;
  }
  const summary = parts.join(" · ");
  // Cloned, since a slice would keep the whole of a long string alive.
  const start = summary.slice(0, SUMMARY_CHARACTERS);
  return start.length < summary.length ? structuredClone(start) : start;
}
