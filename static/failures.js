// What counts as a failure. The server filters calls and the page filters events, so this must
// agree with the server's rule.

/** @import { Span } from "./server/types.js" */

const FAILURE_ENDINGS = ["failed", "blocked", "denied", "rejected"];

/** @param {string} name An event's type, or a call's status. */
export function isFailure(name) {
  return FAILURE_ENDINGS.some((ending) => name.endsWith(ending));
}

/** @param {Span} span */
export function isFailedSpan(span) {
  if (span.status === "instant") return isFailure(span.events[0].event_type);
  return isFailure(span.status);
}
