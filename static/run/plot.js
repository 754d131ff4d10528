// Call times as bars and tokens as a line, from the run's first call to its last.

import { runLink } from "../links.js";
import { el, svg } from "../view/dom.js";
import { formatCount, formatDuration, formatShort } from "../view/format.js";

/** @import { Schemas } from "../server/types.js" */

const HEIGHT = 100;
const LOWEST_BAR = 3;
const FEWEST_SLOTS = 10; // or the first calls would be as wide as the plot

/**
 * @param {string} runId
 * @param {Schemas["Plot"]} plot
 */
export function plotView(runId, { points, calls_per_point }) {
  if (!points.length) return el("figcaption", "No call has ended yet.");
  const slowest = Math.max(...points.map((point) => point.duration_ms));
  const tokens = points[points.length - 1].tokens;
  const drawing = svg(
    "svg",
    {
      viewBox: `0 0 ${Math.max(FEWEST_SLOTS, points.length)} ${HEIGHT}`,
      preserveAspectRatio: "none",
      "aria-hidden": "true",
    },
    points.map((point, index) => bar(runId, point, index, slowest)),
    tokens > 0 && tokenLine(points, tokens),
  );
  const times = calls_per_point > 1 ? `Slowest of each ${calls_per_point} calls` : "Call time";
  const caption = el(
    "figcaption",
    el("span.legend.bars", `${times}, up to ${formatDuration(slowest)}`),
    tokens > 0 && el("span.legend.line", `Tokens, rising to ${formatShort(tokens)}`),
  );
  return [drawing, caption];
}

/**
 * @param {string} runId
 * @param {Schemas["Point"]} point
 * @param {number} index
 * @param {number} slowest
 */
function bar(runId, point, index, slowest) {
  const height = Math.max(LOWEST_BAR, (point.duration_ms / (slowest || 1)) * HEIGHT);
  const words = [
    `${point.name ?? point.kind}: ${formatDuration(point.duration_ms)}`,
    point.failures && formatCount(point.failures, "failure"),
    `${formatCount(point.tokens, "token")} so far`,
  ];
  return svg(
    "a",
    { href: runLink(runId, point.sequence), tabindex: -1, "data-kind": point.kind },
    svg("title", words.filter(Boolean).join(", ")),
    svg("rect.slot", { x: index, y: 0, width: 1, height: HEIGHT }),
    svg("rect.time", { x: index + 0.15, y: HEIGHT - height, width: 0.7, height }),
    point.failures > 0 && svg("path.fault", { d: `M${index + 0.5} ${HEIGHT + 9}h0` }),
  );
}

/**
 * @param {Schemas["Point"][]} points
 * @param {number} total
 */
function tokenLine(points, total) {
  const corners = points.map(
    ({ tokens }, index) => `${index + 0.5},${HEIGHT * (1 - tokens / total)}`,
  );
  return svg("polyline", { points: `0,${HEIGHT} ${corners.join(" ")}` });
}
