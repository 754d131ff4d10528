// The server's time, and each run's. Neither need be the browser's.

// A Date header is cut to the second, and servers renew it only once a second.
const HEADER_LAG_MS = 1000;
const TOLERANCE_MS = 2500;

let skew = 0;
let heldAt = null;

export function noteServerDate(header) {
  const seen = Date.parse(header) + HEADER_LAG_MS - Date.now();
  if (Math.abs(seen - skew) > TOLERANCE_MS) skew = Math.abs(seen) > TOLERANCE_MS ? seen : 0;
}

/** Timers stand still while the page is cut off: it cannot know that a call is still open. */
export function holdClock(isHeld) {
  heldAt = isHeld ? serverNow() : null;
}

export function serverNow() {
  return heldAt ?? Date.now() + skew;
}

/** Only an unfinished run has a time at which it stalls. */
export function isLive(run) {
  return run.stalls_at !== null && !run.legacy;
}

export function silenceOf(run) {
  return Math.max(0, serverNow() - Date.parse(run.last_activity_at));
}

/** The present by the clock that stamps the run's events. It stops when the run finishes. */
export function runNow(run) {
  if (isLive(run)) return Date.parse(run.last_event_at) + silenceOf(run);
  return Date.parse(run.finished_at ?? run.last_event_at);
}

export function durationOf(run) {
  return run.started_at ? Math.max(0, runNow(run) - Date.parse(run.started_at)) : null;
}

export function isDueToStall(run) {
  return run.status === "running" && Date.parse(run.stalls_at) < serverNow();
}
