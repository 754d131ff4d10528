// How a model call ended, where that was not with a whole answer.

import { el } from "../view/dom.js";
import { icon } from "../view/icons.js";
import { callLink } from "./call-link.js";

/** @import { AnyMessage, Unanswered } from "./types.js" */

/** By an answer's status, or the finish reason of one that is complete. */
const ENDINGS = new Map([
  ["failed", "The call failed"],
  ["cancelled", "The call was cancelled"],
  ["interrupted", "The run ended before this answer did"],
  ["length", "The answer was cut at its token limit"],
  ["content_filter", "The provider's content filter stopped the answer"],
]);
const LISTED_CALLS = 20;

/** @param {AnyMessage} message */
export function answerEnding({ status, finish_reason, error }) {
  return ending(status === "complete" ? finish_reason : status, error);
}

/**
 * Calls that wrote nothing have no message.
 * @param {string} runId
 * @param {Unanswered[]} calls
 */
export function unansweredCalls(runId, calls) {
  const unlisted = calls.length - LISTED_CALLS;
  return [
    unlisted > 0 && el("p.ending", `Earlier calls with no answer: ${unlisted}`),
    calls.slice(-LISTED_CALLS).map(({ call }) => {
      const link = callLink(runId, call.sequence, call.model ?? "call");
      return el("p.ending", { "data-call": call.sequence }, ending(call.status, call.error), link);
    }),
  ];
}

/**
 * @param {string | null | undefined} reason
 * @param {string | null | undefined} error
 */
function ending(reason, error) {
  const words = ENDINGS.get(reason ?? "");
  if (!words) return null;
  const shape = reason === "failed" || reason === "cancelled" ? reason : "problem";
  const detail = reason === "failed" && error ? [": ", el("bdi", error)] : ".";
  return el("span", { "data-status": shape }, icon(shape), el("span", words, detail));
}
