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

export const COLUMNS = ["Status", "Run", "Activity", "Duration", "Tokens", "Failures", "Updated"];

export function runBadge(run) {
  return statusBadge(run.legacy ? "legacy" : run.status);
}

export function runDuration(run) {
  const duration = durationOf(run);
  return isLive(run) && duration !== null ? formatElapsed(duration) : formatDuration(duration);
}

export function runCells(run, isNew) {
  const hasTokens = run.input_tokens !== null || run.output_tokens !== null;
  const tokens = hasTokens ? run.input_tokens + run.output_tokens : null;
  return [
    runBadge(run),
    el(
      "span.title",
      el("span.name", el("strong", run.name ?? run.run_id), isNew && el("span.new", "new")),
      run.name && el("span.id", run.run_id),
    ),
    el("span.activity", activity(run)),
    el("span.figure.duration", runDuration(run)),
    figure("tokens", tokens, tokens === 1 ? "token" : "tokens"),
    figure("failures", run.failures, run.failures === 1 ? "failure" : "failures"),
    el("span.figure.updated", formatAgo(silenceOf(run))),
  ];
}

function figure(name, number, unit) {
  const attributes = { "data-none": !number };
  return el(`span.figure.${name}`, attributes, formatShort(number), el("span.unit", ` ${unit}`));
}

function activity(run) {
  if (run.legacy) return "An old run, with only a trace";
  if (run.first_problem) {
    return `Line ${formatNumber(run.first_problem.line)}: ${run.first_problem.reason}`;
  }
  if (!run.last_event_type) return "No events yet";
  const last = [run.last_event_type, run.last_event_subject].filter(Boolean).join(" · ");
  if (run.status === "stalled") return `Silent for ${formatElapsed(silenceOf(run))} after ${last}`;
  if (run.status === "running") return last;
  return `${formatCount(run.llm_calls, "model call")}, ${formatCount(run.tool_calls, "tool call")}`;
}
