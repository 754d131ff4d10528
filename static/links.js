// Links to the pages in routes.js. Alerts link to runs and events, so those must not change.

/**
 * @param {string} runId
 * @param {number} [sequence]
 */
export function runLink(runId, sequence) {
  const run = `#/runs/${encodeURIComponent(runId)}`;
  return sequence ? `${run}/events/${sequence}` : run;
}

/**
 * A run in one of its views, at the call or the message that an event belongs to.
 * @param {string} runId
 * @param {"calls" | "conversation"} view
 * @param {number} sequence
 */
export function viewLink(runId, view, sequence) {
  return `${runLink(runId)}/${view}/${sequence}`;
}

/** @param {string} text */
export function searchLink(text) {
  return `#/search/${encodeURIComponent(text)}`;
}
