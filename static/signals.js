// Ending work with an AbortSignal.
//
// Whatever would outlive its element takes a signal as its first argument: a timer, a request, a
// subscription, an observer, a listener on the window. Once that signal has aborted, none of its
// callbacks runs and nothing new starts under it. A listener on a part's own element needs none.

/** Signals for parts that replace each other, such as pages. Each also ends with the parent. */
export class ChildScope {
  #parent;
  #controller = new AbortController();

  /** @param {AbortSignal} parent */
  constructor(parent) {
    this.#parent = parent;
  }

  /** Aborts the present signal, and returns the next. */
  restart() {
    this.abort();
    this.#controller = new AbortController();
    return AbortSignal.any([this.#parent, this.#controller.signal]);
  }

  abort() {
    this.#controller.abort();
  }
}

/** A timeout that can be started again. */
export class Timer {
  #signal;
  #callback;
  /** @type {number | undefined} */
  #id;

  /**
   * @param {AbortSignal} signal
   * @param {() => void} callback
   */
  constructor(signal, callback) {
    this.#signal = signal;
    this.#callback = callback;
    onAbort(signal, () => this.stop());
  }

  get isRunning() {
    return this.#id !== undefined;
  }

  /**
   * Replaces the timeout that is running, if one is.
   * @param {number} ms
   */
  start(ms) {
    this.stop();
    if (this.#signal.aborted) return;
    this.#id = setTimeout(() => {
      this.#id = undefined;
      this.#callback();
    }, ms);
  }

  stop() {
    clearTimeout(this.#id);
    this.#id = undefined;
  }
}

/**
 * @param {AbortSignal} signal
 * @param {number} ms
 * @param {() => void} callback
 */
export function repeat(signal, ms, callback) {
  const id = setInterval(callback, ms);
  onAbort(signal, () => clearInterval(id));
}

/**
 * Runs `cleanUp` when the signal aborts, or at once if it has.
 * @param {AbortSignal} signal
 * @param {() => void} cleanUp
 */
export function onAbort(signal, cleanUp) {
  if (signal.aborted) cleanUp();
  else signal.addEventListener("abort", cleanUp, { once: true });
}

/** @param {unknown} error */
export function isAbortError(error) {
  return error instanceof DOMException && error.name === "AbortError";
}
