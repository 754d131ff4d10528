// What this browser remembers. A browser may refuse storage; the page then simply forgets.

/**
 * @typedef {object} Stored
 * @property {string} theme
 * @property {boolean} signedIn
 * @property {number} lastVisit The time of the latest change that a run list showed.
 * @property {[runId: string, changedAt: number][]} seen
 */

/**
 * @template {keyof Stored} Name
 * @param {Name} name
 * @returns {Stored[Name] | null}
 */
export function recall(name) {
  try {
    return JSON.parse(localStorage.getItem(keyOf(name)) ?? "null");
  } catch {
    return null;
  }
}

/**
 * @template {keyof Stored} Name
 * @param {Name} name
 * @param {Stored[Name]} value
 */
export function remember(name, value) {
  try {
    localStorage.setItem(keyOf(name), JSON.stringify(value));
  } catch {
    // Refused or full.
  }
}

/**
 * Servers under different prefixes of one host share the storage.
 * @param {string} name
 */
function keyOf(name) {
  return `runlens:${location.pathname}:${name}`;
}
