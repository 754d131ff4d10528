// What is new to this browser: what changed after the last visit and has not been opened since.

import { recall, remember } from "../storage.js";

const REMEMBERED_RUNS = 500;

export class Visits {
  #lastVisit = recall("lastVisit", null);
  #seen = new Map(recall("seen", []));

  constructor() {
    const save = () => this.#save();
    document.addEventListener("visibilitychange", save);
    window.addEventListener("pagehide", save);
  }

  /** Call with each fresh list. */
  noteListed(runs) {
    const latest = Math.max(0, ...runs.map(changedAt));
    this.#lastVisit ??= latest; // on a first visit, nothing that is there already is news
    if (!document.hidden) remember("lastVisit", Math.max(recall("lastVisit", 0), latest));
  }

  noteOpened(run) {
    if (document.hidden) return;
    this.#seen.delete(run.run_id);
    this.#seen.set(run.run_id, changedAt(run));
  }

  isNew(run) {
    return changedAt(run) > Math.max(this.#seen.get(run.run_id) ?? 0, this.#lastVisit);
  }

  #save() {
    remember("seen", [...new Map([...recall("seen", []), ...this.#seen])].slice(-REMEMBERED_RUNS));
  }
}

// Falling silent is a change too.
function changedAt(run) {
  return Date.parse(run.status === "stalled" ? run.stalls_at : run.last_activity_at);
}
