// The lower half of a run: its calls, its events or its documents.

import { runLink } from "../routes.js";
import { Choice } from "../view/controls.js";
import { el, fill, setText } from "../view/dom.js";
import { formatCount } from "../view/format.js";
import { icon } from "../view/icons.js";
import { VirtualList } from "../view/virtual-list.js";
import { Calls } from "./call-source.js";
import { Documents } from "./documents.js";
import { MatchingEvents } from "./event-sources.js";
import { Filters } from "./filters.js";
import { LegacyTrace } from "./legacy-trace.js";
import { TimeScale } from "./time-scale.js";

const VIEWS = { calls: "Calls", events: "Events", documents: "Documents" };
// Calls need the server to read the whole run first. The last events need no waiting.
const OPENS_ON_EVENTS = 10_000;
const TIMER_MS = 100;

export class Timeline {
  #run;
  #connection;
  #allEvents;
  #source = null;
  #panel = null;
  #unrevealed = null;
  #selected = null;
  #seenEvents = 0;
  #view = new Choice("View", VIEWS, () => this.#open());
  #filters = new Filters(() => this.#open());
  #scale = new TimeScale();
  #list = new VirtualList({
    onChoose: (row, target) => this.#choose(row, target),
    onKey: (key, row) => this.#press(key, row),
    onDraw: (isAtEnd) => this.#drawStatus(isAtEnd),
  });
  #count = el("span.total");
  #empty = el("p.foot.nothing");
  #news = el("span");
  #back = el("button.primary.back", { hidden: true, onclick: () => this.#follow() });
  #listing = el(
    "div.listing",
    el("div.row.legend-row", this.#count, el("span.took", "Time"), this.#scale.element),
    this.#list.element,
    this.#empty,
    fill(this.#back, icon("down"), this.#news),
  );
  #content = el("div.content");
  #timer = setInterval(() => this.#scale.isMoving && this.#list.redraw(), TIMER_MS);
  element = el(
    "section.card.timeline",
    el("header", this.#view.element, this.#filters.element),
    this.#content,
  );

  constructor(run, connection, allEvents) {
    this.#connection = connection;
    this.#allEvents = allEvents;
    if (run.last_sequence > OPENS_ON_EVENTS) this.#view.set("events");
    this.setRun(run);
  }

  setRun(run) {
    const old = this.#run;
    this.#run = this.#scale.run = run;
    const views = viewsOf(run);
    if (!old || views.join() !== viewsOf(old).join()) {
      this.#view.offer(views);
      if (!views.includes(this.#view.value)) this.#view.set("events");
      this.#open();
    }
    this.#panel?.refresh?.();
    this.redraw();
  }

  noteNewEvents() {
    this.#source?.refresh?.();
    this.redraw();
  }

  select(sequence) {
    this.#selected = this.#unrevealed = sequence;
    this.#list.markSelected(sequence);
    this.redraw();
  }

  redraw() {
    const index = this.#unrevealed && this.#source?.locate(this.#unrevealed);
    if (Number.isInteger(index)) {
      this.#unrevealed = null;
      this.#list.reveal(index);
    }
    this.#list.redraw();
  }

  focus() {
    this.#list.element.focus({ preventScroll: true });
  }

  close() {
    clearInterval(this.#timer);
    this.#list.close();
    this.#closeView();
  }

  #closeView() {
    if (this.#source !== this.#allEvents) this.#source?.close();
    this.#panel?.close();
    this.#source = this.#panel = null;
    this.#scale.isMoving = false;
  }

  #open() {
    this.#closeView();
    const { run_id: runId, legacy } = this.#run;
    if (this.#view.value === "documents") this.#panel = new Documents(runId);
    else if (legacy) this.#panel = new LegacyTrace(runId);
    else this.#source = this.#makeSource();
    this.element.dataset.view = this.#panel ? "panel" : this.#view.value;
    fill(this.#content, this.#panel?.element ?? this.#listing);
    this.#list.setSource(this.#source);
    this.select(this.#selected);
  }

  #makeSource() {
    const [runId, filter, redraw] = [this.#run.run_id, this.#filters.value, () => this.redraw()];
    if (this.#view.value === "calls") return new Calls(runId, filter, this.#scale, redraw);
    // A damaged log has gaps, so an event's number does not give its row.
    if (!this.#filters.isActive && !this.#run.first_problem) return this.#allEvents;
    return new MatchingEvents(runId, this.#connection, filter, redraw);
  }

  #choose(row, target) {
    const sequence = this.#source.sequenceOf(row);
    if (row.children && target?.closest(".fold")) this.#source.setCollapsed(row);
    else if (sequence) location.hash = runLink(this.#run.run_id, sequence);
  }

  #press(key, row) {
    if (key === "Enter" || key === " ") this.#choose(row);
    else if (key === "ArrowLeft") this.#source.setCollapsed?.(row, true);
    else if (key === "ArrowRight") this.#source.setCollapsed?.(row, false);
    else return false;
    return true;
  }

  #follow() {
    this.#unrevealed = null;
    this.#list.follow();
    this.focus();
  }

  #drawStatus(isAtEnd) {
    const { total, isComplete } = this.#source;
    const rows = formatCount(total, this.#filters.isActive ? "matching row" : "row");
    setText(this.#count, isComplete ? rows : `${rows} so far…`);
    const none = this.#filters.isActive ? "Nothing matches." : "No events yet.";
    setText(this.#empty, total ? "" : isComplete ? none : "Reading the run…");
    if (isAtEnd || this.#list.isFollowing) this.#seenEvents = this.#allEvents.total;
    const unseen = this.#allEvents.total - this.#seenEvents;
    this.#back.hidden = isAtEnd;
    setText(this.#news, unseen ? formatCount(unseen, "new event") : "Back to newest");
  }
}

function viewsOf(run) {
  if (run.first_problem) return ["events"];
  return run.legacy ? ["events", "documents"] : Object.keys(VIEWS);
}
