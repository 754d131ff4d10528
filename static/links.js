// Links to the pages in routes.js. Alerts link to runs and events, so those must not change.

/**
 * @param {string} runId
 * @param {number} [sequence]
 */
export function runLink(runId, sequence) {
  const run = `#/runs/${encodeURIComponent(runId)}`;
  return sequence ? `${run}/events/${sequence}` : run;
}

/** @param {string} text */
export function searchLink(text) {
  return `#/search/${encodeURIComponent(text)}`;
}
