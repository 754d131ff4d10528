// A run's counts. Bad news is named only when there is some.

import { el } from "../view/dom.js";
import { formatDuration, formatNumber, formatShort, formatTokens } from "../view/format.js";

/** @import { Schemas } from "../server/types.js" */
/** @import { Child } from "../view/dom.js" */

/** @param {Schemas["Metrics"]} metrics */
export function metricsView(metrics) {
  const { token_usage: tokens, tool_calls: tools, artifacts } = metrics;
  /** @param {string[]} types */
  const timeIn = (...types) => {
    const known = types.map((type) => metrics.duration_ms_by_event_type[type]).filter(Boolean);
    return known.length > 0 && formatDuration(known.reduce((sum, ms) => sum + ms));
  };
  const modelTime = timeIn("llm.responded", "llm.failed", "llm.cancelled");
  const refusals = [bad(metrics.permission_denials, "denied"), bad(metrics.hook_blocks, "blocked")];
  return [
    tile("Tokens", tokens.total_tokens, tokens.total_tokens !== null && formatTokens(tokens)),
    tile("Model calls", metrics.llm_calls, bad(metrics.llm_outcomes.failed, "failed") || modelTime),
    tile("Tool calls", tools.requested, bad(tools.failed, "failed") || timeIn("tool.completed")),
    tile("Refusals", metrics.permission_denials + metrics.hook_blocks, refusals),
    tile("Recoveries", metrics.recovery_attempts),
    tile("Artifacts", artifacts.created, bad(artifacts.rejected, "rejected")),
  ];
}

/**
 * @param {string} name
 * @param {number | null} number
 * @param {Child} [note]
 */
function tile(name, number, note) {
  const figure = el("dd", { title: formatNumber(number) }, formatShort(number));
  const title = typeof note === "string" && note; // a narrow tile cuts it
  return el("div", el("dt", name), figure, el("dd.note", { title }, note));
}

/**
 * @param {number} number
 * @param {string} word
 */
function bad(number, word) {
  return number > 0 && el("span.failure", `${formatShort(number)} ${word} `);
}
