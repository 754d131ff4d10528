// A streamed answer is many small events. They are text to the conversation, and news to no list.

/** @import { RunEvent } from "./types.js" */

const DELTA = "llm.delta";

/** For a filter of types. */
export const WITHOUT_DELTAS = `!${DELTA}`;

/** @param {RunEvent} event */
export function isDelta(event) {
  return event.event_type === DELTA;
}
