// Numbers and times in words. What is not known is a dash, never a zero.

const UNKNOWN = "–";
const WHOLE = new Intl.NumberFormat("en");
const SHORT = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const CLOCK = { hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" };
const TIME = new Intl.DateTimeFormat("en", CLOCK);
const EXACT_TIME = new Intl.DateTimeFormat("en", { ...CLOCK, fractionalSecondDigits: 3 });
const DATE_AND_TIME = new Intl.DateTimeFormat("en", { ...CLOCK, month: "short", day: "numeric" });

export function formatNumber(number) {
  return number == null ? UNKNOWN : WHOLE.format(number);
}

export function formatShort(number) {
  return number >= 10_000 ? SHORT.format(number) : formatNumber(number);
}

export function formatCount(number, noun) {
  return `${formatNumber(number)} ${noun}${number === 1 ? "" : "s"}`;
}

export function formatDuration(ms) {
  if (ms == null || Number.isNaN(ms)) return UNKNOWN;
  if (ms < 999.5) return `${Math.round(ms)} ms`;
  return ms < 59_950 ? `${(ms / 1000).toFixed(1)} s` : formatElapsed(Math.max(ms, 60_000));
}

/** To the second, for figures that change as they are read. */
export function formatElapsed(ms) {
  const seconds = Math.floor(ms / 1000);
  const minutes = Math.floor(seconds / 60);
  const hours = Math.floor(minutes / 60);
  if (hours >= 24) return `${Math.floor(hours / 24)} d ${hours % 24} h`;
  if (hours) return `${hours} h ${minutes % 60} min`;
  return minutes ? `${minutes} min ${seconds % 60} s` : `${seconds} s`;
}

export function formatAgo(ms) {
  return ms < 5000 ? "just now" : `${formatElapsed(ms).split(" ", 2).join(" ")} ago`;
}

export const formatClock = (time) => TIME.format(new Date(time));
export const formatExactClock = (time) => EXACT_TIME.format(new Date(time));
export const formatMoment = (time) => DATE_AND_TIME.format(new Date(time));

/** The server's messages are clauses. */
export function sentence(clause) {
  return `${clause.charAt(0).toUpperCase()}${clause.slice(1)}.`;
}
