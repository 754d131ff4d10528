// The list of runs: the whole page at first, and a column beside a run.

import { runLink } from "../links.js";
import { get } from "../server/api.js";
import { isDueToStall, parseTime } from "../server/clock.js";
import { Refresher } from "../server/refresher.js";
import { repeat } from "../signals.js";
import { Choice, TextFilter } from "../view/controls.js";
import { arrange, el, fill, update } from "../view/dom.js";
import { formatCount, formatNumber, sentence } from "../view/format.js";
import { emptyState } from "./empty.js";
import { COLUMNS, runCells, shownStatus } from "./row.js";

/** @import { Run, Schemas } from "../server/types.js" */
/** @import { Visits } from "./visits.js" */

const PAGE_SIZE = 100;
const LARGEST_PAGE_SIZE = 1000;
const TICK_MS = 1000;
const STATUSES = {
  "": "All",
  running: "Running",
  waiting: "Waiting",
  stalled: "Stalled",
  failed: "Failed",
  cancelled: "Cancelled",
  corrupt: "Corrupt",
  completed: "Completed",
};

export class RunList {
  #visits;
  /** @type {Run[]} */
  #runs = [];
  /** @type {Map<string, HTMLAnchorElement>} */
  #links = new Map();
  #limit = PAGE_SIZE;
  /** @type {string | undefined} */
  #openId;
  #status = new Choice("Status", STATUSES, () => this.#refilter());
  #text;
  #news = el("p.news");
  #list = el("div.run-rows");
  #foot = el("div.foot");
  #welcome;
  #more = el("button", { onclick: () => this.#showMore() }, "Show more runs");
  #refresher;

  /**
   * @param {AbortSignal} signal
   * @param {Visits} visits
   */
  constructor(signal, visits) {
    this.#visits = visits;
    this.#text = new TextFilter(signal, "Filter runs", () => this.#refilter());
    this.#welcome = emptyState(signal);
    this.#refresher = new Refresher(signal, () => this.#load(signal), {
      cooldownMs: 200,
      onError: (error) => {
        if (!this.#runs.length) fill(this.#foot, sentence(error.message));
      },
    });
    repeat(signal, TICK_MS, () => this.#tick());
    const columns = COLUMNS.map((name) => el("span", name));
    this.element = el(
      "section.runs",
      { "aria-label": "Runs" },
      el("header", el("h1", "Runs"), this.#news, this.#text.element, this.#status.element),
      el("div.table", el("div.columns", { "aria-hidden": "true" }, columns), this.#list),
      this.#foot,
    );
    this.refresh();
  }

  refresh() {
    this.#refresher.request();
  }

  /** @param {string | undefined} runId */
  markOpen(runId) {
    this.#openId = runId;
    this.#draw();
  }

  #refilter() {
    this.#limit = PAGE_SIZE;
    this.refresh();
  }

  #showMore() {
    this.#limit += PAGE_SIZE;
    this.refresh();
  }

  #tick() {
    // A stall is the absence of events, so no event announces it.
    if (this.#runs.some(isDueToStall)) this.refresh();
    if (!document.hidden) this.#draw();
  }

  /** @param {AbortSignal} signal */
  async #load(signal) {
    const status = this.#status.value;
    const text = this.#text.value;
    const limit = text ? LARGEST_PAGE_SIZE : Math.min(this.#limit, LARGEST_PAGE_SIZE);
    /** @type {Map<string, Run>} */
    const found = new Map(); // a run can move to another page between two requests
    /** @type {Schemas["RunsPage"] | undefined} */
    let page;
    do {
      page = await get(signal, "/api/runs", { status, limit, cursor: page?.next_cursor });
      for (const run of page.runs) {
        if (mentions(run, text)) found.set(run.run_id, run);
      }
    } while (page.next_cursor && found.size < this.#limit);
    this.#runs = steadyOrder([...found.values()].slice(0, this.#limit));
    this.#visits.noteListed(this.#runs);
    this.#draw();
    this.#drawFoot(page, found.size > this.#limit, Boolean(status || text));
  }

  #draw() {
    const news = this.#runs.filter((run) => run.run_id !== this.#openId && this.#visits.isNew(run));
    this.#links = new Map(
      this.#runs.map((run) => [run.run_id, this.#link(run, news.includes(run))]),
    );
    arrange(this.#list, [...this.#links.values()]);
    update(this.#news, describeNews(news));
  }

  /**
   * @param {Run} run
   * @param {boolean} isNew
   */
  #link(run, isNew) {
    const link = this.#links.get(run.run_id) ?? el("a.run", { href: runLink(run.run_id) });
    link.dataset.status = shownStatus(run);
    link.ariaCurrent = run.run_id === this.#openId ? "page" : null;
    update(link, runCells(run, isNew));
    return link;
  }

  /**
   * @param {Schemas["RunsPage"]} lastPage
   * @param {boolean} isCut
   * @param {boolean} isFiltered
   */
  #drawFoot({ next_cursor, unindexed }, isCut, isFiltered) {
    /** @type {HTMLElement[]} */
    const parts = [];
    if (next_cursor || isCut) parts.push(this.#more);
    if (unindexed) {
      parts.push(el("p", `Still reading ${formatCount(unindexed, "run")}…`));
    } else if (!this.#runs.length) {
      parts.push(isFiltered ? el("p", "No run matches.") : this.#welcome);
    }
    this.element.classList.toggle("empty", parts.includes(this.#welcome));
    arrange(this.#foot, parts);
  }
}

/**
 * @param {Run} run
 * @param {string} text
 */
function mentions(run, text) {
  const labels = [run.run_id, run.name, run.plugin, run.question, run.session_id, run.user_id];
  return [...labels, ...run.tags].some((label) => label?.toLowerCase().includes(text));
}

/**
 * By latest activity, runs that are under way would swap places with every event.
 * @param {Run[]} runs
 */
function steadyOrder(runs) {
  const running = runs.filter((run) => run.status === "running");
  running.sort((a, b) => parseTime(b.started_at) - parseTime(a.started_at));
  return [...running, ...runs.filter((run) => run.status !== "running")];
}

/** @param {Run[]} runs */
function describeNews(runs) {
  if (!runs.length) return null;
  const troubles = ["failed", "waiting", "stalled", "corrupt"].map((status) => {
    const count = runs.filter((run) => run.status === status).length;
    const words = `${formatNumber(count)} ${status}`;
    return count > 0 && [", ", el("strong", { "data-status": status }, words)];
  });
  return [`Since your last visit: ${formatCount(runs.length, "run")} changed`, troubles];
}
