// The list of runs: the whole page at first, and a column beside a run.

import { runLink } from "../routes.js";
import { get } from "../server/api.js";
import { isDueToStall } from "../server/clock.js";
import { Refresher } from "../server/refresher.js";
import { Choice, TextFilter } from "../view/controls.js";
import { arrange, el, fill, update } from "../view/dom.js";
import { formatCount, formatNumber, sentence } from "../view/format.js";
import { emptyState } from "./empty.js";
import { COLUMNS, runCells } from "./row.js";

const PAGE = 100;
const SEARCH_PAGE = 1000;
const TICK_MS = 1000;
const STATUSES = {
  "": "All",
  running: "Running",
  stalled: "Stalled",
  failed: "Failed",
  corrupt: "Corrupt",
  completed: "Completed",
};

export class RunList {
  #visits;
  #runs = [];
  #links = new Map();
  #wanted = PAGE;
  #openId = null;
  #status = new Choice("Status", STATUSES, () => this.#refilter());
  #text = new TextFilter("Filter runs", () => this.#refilter());
  #news = el("p.news");
  #list = el("div.run-rows");
  #foot = el("div.foot");
  #welcome = emptyState();
  #more = el("button", { onclick: () => this.#showMore() }, "Show more runs");
  #loading = new Refresher(() => this.#load(), {
    rest: 200,
    onError: (error) => this.#runs.length || fill(this.#foot, sentence(error.message)),
  });
  #ticker = setInterval(() => this.#tick(), TICK_MS);

  constructor(visits) {
    this.#visits = visits;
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
    this.#loading.request();
  }

  markOpen(runId) {
    this.#openId = runId;
    this.#draw();
  }

  close() {
    this.#loading.stop();
    clearInterval(this.#ticker);
  }

  #refilter() {
    this.#wanted = PAGE;
    this.refresh();
  }

  #showMore() {
    this.#wanted += PAGE;
    this.refresh();
  }

  #tick() {
    // A stall is the absence of events, so no event announces it.
    if (this.#runs.some(isDueToStall)) this.refresh();
    if (!document.hidden) this.#draw();
  }

  async #load() {
    const [status, text] = [this.#status.value, this.#text.value];
    const limit = text ? SEARCH_PAGE : Math.min(this.#wanted, SEARCH_PAGE);
    const found = new Map(); // a run can move to another page between two requests
    let page = null;
    do {
      page = await get("api/runs", { status, limit, cursor: page?.next_cursor });
      for (const run of page.runs) if (mentions(run, text)) found.set(run.run_id, run);
    } while (page.next_cursor && found.size < this.#wanted);
    this.#runs = steadyOrder([...found.values()].slice(0, this.#wanted));
    this.#visits.noteListed(this.#runs);
    this.#draw();
    this.#drawFoot(page, found.size > this.#wanted, Boolean(status || text));
  }

  #draw() {
    const news = this.#runs.filter((run) => run.run_id !== this.#openId && this.#visits.isNew(run));
    const links = this.#runs.map((run) => [run.run_id, this.#link(run, news.includes(run))]);
    this.#links = new Map(links);
    arrange(this.#list, [...this.#links.values()]);
    update(this.#news, describeNews(news));
  }

  #link(run, isNew) {
    const link = this.#links.get(run.run_id) ?? el("a.run", { href: runLink(run.run_id) });
    link.dataset.status = run.legacy ? "legacy" : run.status;
    link.ariaCurrent = run.run_id === this.#openId ? "page" : null;
    update(link, runCells(run, isNew));
    return link;
  }

  #drawFoot({ next_cursor, unindexed }, isCut, isFiltered) {
    const parts = [];
    if (next_cursor || isCut) parts.push(this.#more);
    if (unindexed) parts.push(el("p", `Still reading ${formatCount(unindexed, "run")}…`));
    else if (!this.#runs.length)
      parts.push(isFiltered ? el("p", "No run matches.") : this.#welcome);
    this.element.classList.toggle("empty", parts.includes(this.#welcome));
    arrange(this.#foot, parts);
  }
}

function mentions(run, text) {
  return [run.run_id, run.name, run.plugin].some((label) => label?.toLowerCase().includes(text));
}

// By latest activity, runs that are under way would swap places with every event.
function steadyOrder(runs) {
  const running = runs.filter((run) => run.status === "running");
  running.sort((a, b) => Date.parse(b.started_at) - Date.parse(a.started_at));
  return [...running, ...runs.filter((run) => run.status !== "running")];
}

function describeNews(runs) {
  if (!runs.length) return null;
  const troubles = ["failed", "stalled", "corrupt"].map((status) => {
    const count = runs.filter((run) => run.status === status).length;
    const words = `${formatNumber(count)} ${status}`;
    return count > 0 && [", ", el("strong", { "data-status": status }, words)];
  });
  return [`Since your last visit: ${formatCount(runs.length, "run")} changed`, troubles];
}
