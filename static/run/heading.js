// A run's name and status, and whether its timeline is whole.

import { runDuration, shownStatus } from "../runs/row.js";
import { el } from "../view/dom.js";
import { formatCount, formatMoment, formatNumber } from "../view/format.js";
import { icon, statusBadge } from "../view/icons.js";

/** @import { Run } from "../server/types.js" */

/**
 * @param {string} runId
 * @param {Run | null} run
 */
export function heading(runId, run) {
  if (!run) return el("div.naming", el("h1", runId));
  const facts = [
    run.name && runId,
    run.plugin && [run.plugin, run.plugin_version].filter(Boolean).join(" "),
    run.started_at && formatMoment(run.started_at),
    run.started_at && runDuration(run),
  ];
  return [
    el(
      "div.naming",
      el("h1", run.name ?? runId),
      statusBadge(shownStatus(run)),
      el("p.muted", facts.filter(Boolean).join(" · "), labels(run)),
    ),
    !run.legacy && integrity(run),
  ];
}

/** @param {Run} run */
function labels({ session_id, user_id, tags }) {
  return [
    session_id && el("span.tag", "session ", el("bdi", session_id)),
    user_id && el("span.tag", "user ", el("bdi", user_id)),
    tags.map((tag) => el("span.tag", "#", el("bdi", tag))),
  ];
}

/** @param {Run} run */
function integrity({ first_problem, problem_count, event_count, last_sequence }) {
  if (first_problem) {
    const events = formatCount(event_count, "valid event");
    const problems = formatCount(problem_count, "problem");
    const text = `Not whole: ${events}, ${problems}`;
    return el("p.wholeness", { "data-status": "corrupt" }, icon("corrupt"), text);
  }
  if (!last_sequence) return null;
  const text = `Events 1 to ${formatNumber(last_sequence)}, none missing`;
  return el("p.wholeness", { "data-status": "completed" }, icon("whole"), text);
}
