// Asking the server again whenever something changed, without asking too much.

import { ApiError } from "./api.js";

const RETRY_MS = 1500;
const LONGEST_REST_MS = 2000;

/**
 * Runs `job` at once when idle, and never twice at a time. Requests that come meanwhile make one
 * more run, after a rest that grows with the job's cost. A failure that may pass is retried.
 */
export class Refresher {
  #job;
  #options;
  #isBusy = false;
  #isWanted = false;
  #isStopped = false;
  #timer = null;

  /** `rest` and `every` are in ms. `onError` hears what the server refused or failed to answer. */
  constructor(job, { rest = 0, every = null, onError = null } = {}) {
    this.#job = job;
    this.#options = { rest, every, onError };
  }

  request() {
    this.#isWanted = true;
    if (!this.#isBusy) this.#work();
  }

  stop() {
    this.#isStopped = true;
    clearTimeout(this.#timer);
  }

  async #work() {
    this.#isBusy = true;
    while (this.#isWanted && !this.#isStopped) {
      this.#isWanted = false;
      const began = performance.now();
      await this.#attempt();
      const cost = Math.min(performance.now() - began, LONGEST_REST_MS);
      await new Promise((resolve) => setTimeout(resolve, Math.max(this.#options.rest, cost)));
    }
    this.#isBusy = false;
  }

  async #attempt() {
    clearTimeout(this.#timer);
    let again = this.#options.every;
    try {
      await this.#job();
    } catch (error) {
      if (error instanceof ApiError) this.#options.onError?.(error);
      else reportError(error);
      if (error.mayPass) again = RETRY_MS;
    }
    if (again && !this.#isStopped) this.#timer = setTimeout(() => this.request(), again);
  }
}
