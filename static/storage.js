// What this browser remembers. A browser may refuse storage; the page then simply forgets.

// Servers under different prefixes of one host share the storage.
const keyOf = (name) => `runlens:${location.pathname}:${name}`;

export function recall(name, fallback) {
  try {
    return JSON.parse(localStorage.getItem(keyOf(name))) ?? fallback;
  } catch {
    return fallback;
  }
}

export function remember(name, value) {
  try {
    localStorage.setItem(keyOf(name), JSON.stringify(value));
  } catch {
    // Refused or full.
  }
}
