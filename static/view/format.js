// Numbers and times in words. What is not known is a dash, never a zero.

const UNKNOWN = "–";
const WHOLE = new Intl.NumberFormat("en");
const SHORT = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
/** @type {Intl.DateTimeFormatOptions} */
const CLOCK = { hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" };
const TIME = new Intl.DateTimeFormat("en", CLOCK);
const EXACT_TIME = new Intl.DateTimeFormat("en", { ...CLOCK, fractionalSecondDigits: 3 });
const DATE_AND_TIME = new Intl.DateTimeFormat("en", { ...CLOCK, month: "short", day: "numeric" });

/** @param {number | null} number */
export function formatNumber(number) {
  return number == null ? UNKNOWN : WHOLE.format(number);
}

/** @param {number | null} number */
export function formatShort(number) {
  if (number === null || number < 10_000) return formatNumber(number);
  return SHORT.format(number);
}

/**
 * @param {number} number
 * @param {string} noun
 */
export function formatCount(number, noun) {
  return `${formatNumber(number)} ${noun}${number === 1 ? "" : "s"}`;
}

/**
 * @param {object} usage
 * @param {number | null} usage.input_tokens
 * @param {number | null} usage.output_tokens
 * @param {number | null} [usage.cache_read_tokens]
 * @param {number | null} [usage.reasoning_tokens]
 */
export function formatTokens({ input_tokens, output_tokens, cache_read_tokens, reasoning_tokens }) {
  const split = `${formatShort(input_tokens)} in, ${formatShort(output_tokens)} out`;
  const shares = [
    cache_read_tokens && `${formatShort(cache_read_tokens)} cached`,
    reasoning_tokens && `${formatShort(reasoning_tokens)} reasoning`,
  ].filter(Boolean);
  return shares.length ? `${split} (${shares.join(", ")})` : split;
}

/** @param {number | null} ms */
export function formatDuration(ms) {
  if (ms == null || Number.isNaN(ms)) return UNKNOWN;
  if (ms < 999.5) return `${Math.round(ms)} ms`;
  if (ms < 59_950) return `${(ms / 1000).toFixed(1)} s`;
  return formatElapsed(Math.max(ms, 60_000));
}

/**
 * To the second, for figures that change as they are read.
 * @param {number} ms
 */
export function formatElapsed(ms) {
  const seconds = Math.floor(ms / 1000);
  const minutes = Math.floor(seconds / 60);
  const hours = Math.floor(minutes / 60);
  if (hours >= 24) return `${Math.floor(hours / 24)} d ${hours % 24} h`;
  if (hours) return `${hours} h ${minutes % 60} min`;
  if (minutes) return `${minutes} min ${seconds % 60} s`;
  return `${seconds} s`;
}

/** @param {number} ms */
export function formatAgo(ms) {
  if (ms < 5000) return "just now";
  const [amount, largestUnit] = formatElapsed(ms).split(" ");
  return `${amount} ${largestUnit} ago`;
}

/** @param {string | number} time */
export function formatClock(time) {
  return TIME.format(new Date(time));
}

/** @param {string | number} time */
export function formatExactClock(time) {
  return EXACT_TIME.format(new Date(time));
}

/** @param {string | number} time */
export function formatMoment(time) {
  return DATE_AND_TIME.format(new Date(time));
}

/**
 * The server's messages are clauses.
 * @param {string} clause
 */
export function sentence(clause) {
  return `${clause.charAt(0).toUpperCase()}${clause.slice(1)}.`;
}
