// The server's time, and each run's. Neither need be the browser's.

/** @import { Run } from "./types.js" */

// A Date header is cut to the second, and servers renew it only once a second.
const HEADER_LAG_MS = 1000;
const TOLERANCE_MS = 2500;

let skew = 0;
/** @type {number | null} */
let frozenAt = null;

/**
 * In milliseconds. A missing time is NaN, with which every comparison is false.
 * @param {string | null} time
 */
export function parseTime(time) {
  return Date.parse(time ?? "");
}

/** @param {string | null} header */
export function noteServerDate(header) {
  const measured = parseTime(header) + HEADER_LAG_MS - Date.now();
  if (Math.abs(measured - skew) > TOLERANCE_MS) {
    skew = Math.abs(measured) > TOLERANCE_MS ? measured : 0;
  }
}

/**
 * Timers stand still while the page is cut off: it cannot know that a call is still open.
 * @param {boolean} isFrozen
 */
export function freezeClock(isFrozen) {
  frozenAt = isFrozen ? serverNow() : null;
}

export function serverNow() {
  return frozenAt ?? Date.now() + skew;
}

/**
 * An unfinished run has a time at which it stalls, unless it waits for a person.
 * @param {Run} run
 */
export function isLive(run) {
  return (run.stalls_at !== null || run.status === "waiting") && !run.legacy;
}

/** @param {Run} run */
export function silenceOf(run) {
  return Math.max(0, serverNow() - parseTime(run.last_activity_at));
}

/**
 * The present by the clock that stamps the run's events. It stops when the run finishes.
 * @param {Run} run
 */
export function runNow(run) {
  if (isLive(run)) return parseTime(run.last_event_at) + silenceOf(run);
  return parseTime(run.finished_at ?? run.last_event_at);
}

/** @param {Run} run */
export function durationOf(run) {
  if (!run.started_at) return null;
  return Math.max(0, runNow(run) - parseTime(run.started_at));
}

/** @param {Run} run */
export function isDueToStall(run) {
  return run.status === "running" && parseTime(run.stalls_at) < serverNow();
}
