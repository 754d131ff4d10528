// What is new to this browser: what changed after the last visit and has not been opened since.

import { parseTime } from "../server/clock.js";
import { onAbort } from "../signals.js";
import { recall, remember } from "../storage.js";

/** @import { Run } from "../server/types.js" */

const REMEMBERED_RUNS = 500;

export class Visits {
  #lastVisit = recall("lastVisit");
  #seen = new Map(recall("seen"));

  /** @param {AbortSignal} signal */
  constructor(signal) {
    const save = () => this.#save();
    document.addEventListener("visibilitychange", save, { signal });
    window.addEventListener("pagehide", save, { signal });
    onAbort(signal, save);
  }

  /**
   * Call with each fresh list.
   * @param {Run[]} runs
   */
  noteListed(runs) {
    const latest = Math.max(0, ...runs.map(changedAt));
    this.#lastVisit ??= latest; // on a first visit, nothing that is there already is news
    if (!document.hidden) remember("lastVisit", Math.max(recall("lastVisit") ?? 0, latest));
  }

  /** @param {Run} run */
  noteOpened(run) {
    if (document.hidden) return;
    this.#seen.delete(run.run_id);
    this.#seen.set(run.run_id, changedAt(run));
  }

  /** @param {Run} run */
  isNew(run) {
    return changedAt(run) > Math.max(this.#seen.get(run.run_id) ?? 0, this.#lastVisit ?? 0);
  }

  #save() {
    const savedByAnyTab = recall("seen") ?? [];
    const seen = new Map([...savedByAnyTab, ...this.#seen]);
    remember("seen", [...seen].slice(-REMEMBERED_RUNS));
  }
}

/**
 * Falling silent is a change too.
 * @param {Run} run
 */
function changedAt(run) {
  return parseTime(run.status === "stalled" ? run.stalls_at : run.last_activity_at);
}
