// One run in the list.

import { durationOf, isLive, silenceOf } from "../server/clock.js";
import { el } from "../view/dom.js";
import {
  formatAgo,
  formatCount,
  formatDuration,
  formatElapsed,
  formatNumber,
  formatShort,
} from "../view/format.js";
import { statusBadge } from "../view/icons.js";

/** @import { Run } from "../server/types.js" */

export const COLUMNS = ["Status", "Run", "Activity", "Duration", "Tokens", "Failures", "Updated"];

/** @param {Run} run */
export function shownStatus(run) {
  return run.legacy ? "legacy" : run.status;
}

/** @param {Run} run */
export function runDuration(run) {
  const duration = durationOf(run);
  if (isLive(run) && duration !== null) return formatElapsed(duration);
  return formatDuration(duration);
}

/**
 * @param {Run} run
 * @param {boolean} isNew
 */
export function runCells(run, isNew) {
  const tokens = run.total_tokens;
  return [
    statusBadge(shownStatus(run)),
    el(
      "span.title",
      el("span.name", el("strong", run.name ?? run.run_id), isNew && el("span.new", "new")),
      run.question && el("span.question", { dir: "auto", title: run.question }, run.question),
      run.name && el("span.id", run.run_id),
    ),
    el("span.activity", activity(run)),
    el("span.figure.duration", runDuration(run)),
    figure("tokens", tokens, tokens === 1 ? "token" : "tokens"),
    figure("failures", run.failures, run.failures === 1 ? "failure" : "failures"),
    el("span.figure.updated", formatAgo(silenceOf(run))),
  ];
}

/**
 * @param {string} name
 * @param {number | null} number
 * @param {string} unit
 */
function figure(name, number, unit) {
  const attributes = { "data-none": !number };
  return el(`span.figure.${name}`, attributes, formatShort(number), el("span.unit", ` ${unit}`));
}

/** @param {Run} run */
export function activity(run) {
  if (run.legacy) return "An old run, with only a trace";
  if (run.first_problem) {
    return `Line ${formatNumber(run.first_problem.line)}: ${run.first_problem.reason}`;
  }
  if (!run.last_event_type) return "No events yet";
  const action = run.is_writing ? "writing" : run.last_event_type;
  const last = [action, run.last_event_subject].filter(Boolean).join(" · ");
  if (run.status === "stalled") return `Silent for ${formatElapsed(silenceOf(run))} after ${last}`;
  if (run.status === "running") return last;
  if (run.status === "waiting") return `Waiting for a person for ${formatElapsed(silenceOf(run))}`;
  return `${formatCount(run.llm_calls, "model call")}, ${formatCount(run.tool_calls, "tool call")}`;
}
