// The page's addresses. Alerts link to the first two, so they must not change.

export function runLink(runId, sequence) {
  const run = `#/runs/${encodeURIComponent(runId)}`;
  return sequence ? `${run}/events/${sequence}` : run;
}

export function searchLink(text) {
  return `#/search/${encodeURIComponent(text)}`;
}

export function parseRoute(hash) {
  const [, page, subject, part, number] = hash.split("/").map(decode);
  if (page === "runs" && subject) {
    const isEvent = part === "events" && /^[1-9]\d{0,15}$/.test(number);
    return { page: "run", runId: subject, sequence: isEvent ? Number(number) : null };
  }
  if (page === "search" && subject) return { page, text: subject };
  return { page: page === "alerts" ? page : "runs" };
}

function decode(segment) {
  try {
    return decodeURIComponent(segment);
  } catch {
    return segment; // typed by hand, with a bare "%"
  }
}
