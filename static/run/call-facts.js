// What a model call reported about itself. What it did not report is left out.

import { el } from "../view/dom.js";
import { formatCount, formatDuration, formatNumber } from "../view/format.js";

/** @import { Span } from "../server/types.js" */

/** @param {Span} span */
export function callFacts(span) {
  const retried = span.retried?.length ? `, after ${span.retried.join(", ")}` : "";
  const facts = {
    Input: tokens(span.input_tokens, {
      "from the cache": span.cache_read_tokens,
      "written to the cache": span.cache_write_tokens,
    }),
    Output: tokens(span.output_tokens, { reasoning: span.reasoning_tokens }),
    "First token":
      span.time_to_first_token_ms != null && formatDuration(span.time_to_first_token_ms),
    "Finish reason": span.finish_reason,
    Attempts: span.attempts != null && `${span.attempts}${retried}`,
    Answered: span.cached && "from the framework's cache",
  };
  const known = Object.entries(facts).filter(([, value]) => value);
  return el(
    "dl.call-facts",
    known.map(([name, value]) => [el("dt", name), el("dd", value)]),
  );
}

/**
 * @param {number | null} total
 * @param {Record<string, number | null>} shares
 */
function tokens(total, shares) {
  if (total === null) return null;
  const reported = Object.entries(shares).filter(([, count]) => count);
  const words = reported.map(([name, count]) => `${formatNumber(count)} ${name}`);
  return [formatCount(total, "token"), ...words].join(", ");
}
