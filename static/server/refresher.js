// Asking the server again whenever something changed, without asking too much.

import { isAbortError, Timer } from "../signals.js";
import { ApiError } from "./api.js";

/**
 * @typedef {object} Options
 * @property {number} [cooldownMs] The least time from the end of one load to the next.
 * @property {number} [pollMs] Loads again after this long, unasked.
 * @property {(error: ApiError) => void} [onError] Gets what the server refused or failed to answer.
 */

const RETRY_MS = 1500;
const LONGEST_COOLDOWN_MS = 2000;

/**
 * Runs `load` at once when idle, and never twice at a time. Requests that come meanwhile make one
 * more load, after a cooldown that grows with the last one's cost. A transient failure is retried.
 */
export class Refresher {
  #signal;
  #load;
  #options;
  /** Loading, or cooling down. */
  #isBusy = false;
  #isPending = false;
  #cooldownTimer;
  #reloadTimer;

  /**
   * @param {AbortSignal} signal
   * @param {() => Promise<unknown>} load
   * @param {Options} options
   */
  constructor(signal, load, options = {}) {
    this.#signal = signal;
    this.#load = load;
    this.#options = options;
    this.#cooldownTimer = new Timer(signal, () => this.#endCooldown());
    this.#reloadTimer = new Timer(signal, () => this.request());
  }

  request() {
    if (this.#signal.aborted) return;
    if (this.#isBusy) this.#isPending = true;
    else this.#run();
  }

  async #run() {
    this.#isBusy = true;
    this.#isPending = false;
    this.#reloadTimer.stop();
    const began = performance.now();
    const reloadMs = await this.#attempt();
    if (reloadMs) this.#reloadTimer.start(reloadMs);
    const cost = Math.min(performance.now() - began, LONGEST_COOLDOWN_MS);
    this.#cooldownTimer.start(Math.max(this.#options.cooldownMs ?? 0, cost));
  }

  #endCooldown() {
    this.#isBusy = false;
    if (this.#isPending) this.#run();
  }

  /** Returns how soon to load again unasked, if at all. */
  async #attempt() {
    try {
      await this.#load();
    } catch (error) {
      if (error instanceof ApiError) {
        this.#options.onError?.(error);
        if (error.isTransient) return RETRY_MS;
      } else if (!isAbortError(error)) {
        reportError(error);
      }
    }
    return this.#options.pollMs;
  }
}
