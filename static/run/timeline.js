// The lower half of a run: its conversation, its calls, its events or its documents.

import { ConversationView } from "../conversation/view.js";
import { runLink } from "../links.js";
import { isDelta } from "../server/deltas.js";
import { ChildScope, repeat } from "../signals.js";
import { Choice } from "../view/controls.js";
import { el, fill, isInside, setText } from "../view/dom.js";
import { formatCount } from "../view/format.js";
import { icon } from "../view/icons.js";
import { VirtualList } from "../view/virtual-list.js";
import { Calls } from "./call-source.js";
import { Documents } from "./documents.js";
import { MatchingEvents } from "./event-sources.js";
import { Filters } from "./filters.js";
import { LegacyTrace } from "./legacy-trace.js";
import { TimeScale } from "./time-scale.js";
import { captureHint, firstView, missesContent, VIEWS, viewsOf } from "./views.js";

/** @import { Connection } from "../server/connection.js" */
/** @import { Run, RunEvent } from "../server/types.js" */
/** @import { Source } from "../view/virtual-list.js" */
/** @import { AllEvents } from "./event-sources.js" */
/** @import { View } from "./views.js" */

/**
 * The rows of a view. `locate` gives the index of an event's row, or null while that is unknown.
 * @template Row
 * @typedef {Source<Row> & {
 *   isComplete: boolean,
 *   locate(sequence: number): number | null,
 *   sequenceOf(row: Row): number | null,
 *   refresh?(): void,
 *   hasChildren?(row: Row): boolean,
 *   setCollapsed?(row: Row, isCollapsed?: boolean): void,
 * }} TimelineSource
 */

/**
 * A view that is not a list.
 * @typedef {object} Panel
 * @property {HTMLElement} element
 * @property {(run: Run) => void} [setRun]
 * @property {(events: RunEvent[]) => void} [append]
 * @property {(sequence: number | null) => void} [select]
 * @property {() => void} [focus]
 */

const TIMER_MS = 100;

export class Timeline {
  #run;
  #connection;
  #allEvents;
  #viewScope;
  /** @type {TimelineSource<object> | null} */
  #source = null;
  /** @type {Panel | null} */
  #panel = null;
  /** @type {number | null} */
  #selectedSequence = null;
  /**
   * The selected event, until its row has been found and scrolled to.
   * @type {number | null}
   */
  #sequenceToReveal = null;
  #lastSequence;
  /** Events that came while the list was away from its end. */
  #unseenEvents = 0;
  #hasDeltas;
  /** Until the user picks a view, a run turns to its conversation when that begins. */
  #isViewPicked = false;
  #view = new Choice("View", VIEWS, () => this.#pickView());
  #hint = captureHint();
  #filters;
  #scale;
  /** @type {VirtualList<object>} */
  #list;
  #count = el("span.total");
  #empty = el("p.foot.nothing");
  #backLabel = el("span");
  #back = el(
    "button.primary.back",
    { hidden: true, onclick: () => this.#follow() },
    icon("down"),
    this.#backLabel,
  );
  #listing;
  #content = el("div.content");

  /**
   * @param {AbortSignal} signal
   * @param {Run} run
   * @param {Connection} connection
   * @param {AllEvents} allEvents
   */
  constructor(signal, run, connection, allEvents) {
    this.#run = run;
    this.#connection = connection;
    this.#allEvents = allEvents;
    this.#lastSequence = run.last_sequence;
    this.#hasDeltas = run.delta_count > 0;
    this.#viewScope = new ChildScope(signal);
    this.#filters = new Filters(signal, () => this.#openView());
    this.#scale = new TimeScale(run);
    this.#list = new VirtualList(signal, {
      onChoose: (row, target) => this.#click(row, target),
      onKey: (key, row) => this.#press(key, row),
      onDraw: (isAtEnd) => this.#drawStatus(isAtEnd),
    });
    this.#listing = el(
      "div.listing",
      el("div.row.legend-row", this.#count, el("span.took", "Time"), this.#scale.element),
      this.#list.element,
      this.#empty,
      this.#back,
    );
    this.element = el(
      "section.card.timeline",
      el("header", this.#view.element, this.#filters.element),
      this.#hint,
      this.#content,
    );
    repeat(signal, TIMER_MS, () => {
      if (this.#scale.isMoving) this.#list.redraw();
    });
    this.#view.set(firstView(run));
    this.#offerViews();
  }

  /** @param {Run} run */
  setRun(run) {
    const hasOtherViews = viewsOf(run).join() !== viewsOf(this.#run).join();
    const turnsToConversation = run.has_content && !this.#run.has_content && !this.#isViewPicked;
    this.#run = run;
    this.#scale.run = run;
    if (turnsToConversation) this.#view.set("conversation");
    if (hasOtherViews || turnsToConversation) this.#offerViews();
    if (run.delta_count) this.#noteDeltas();
    this.#panel?.setRun?.(run);
    this.#drawHint();
    this.redraw();
  }

  /** @param {RunEvent[]} events */
  append(events) {
    this.#panel?.append?.(events);
    const listed = events.filter((event) => !isDelta(event));
    if (listed.length < events.length) this.#noteDeltas();
    if (!listed.length) return;
    this.#unseenEvents += listed.filter((event) => event.sequence > this.#lastSequence).length;
    this.#source?.refresh?.();
    this.redraw();
  }

  /**
   * @param {number | null} sequence
   * @param {View | null} [view] The view to show it in, if not the present one.
   */
  select(sequence, view) {
    this.#selectedSequence = sequence;
    if (sequence) this.#isViewPicked = true;
    if (view && view !== this.#view.value && viewsOf(this.#run).includes(view)) {
      this.#view.set(view);
      this.#openView();
      this.focus(); // the link that led here has gone
      return;
    }
    this.#sequenceToReveal = sequence;
    this.#panel?.select?.(sequence);
    this.#list.markSelected(sequence);
    this.redraw();
  }

  redraw() {
    this.#revealSelected();
    this.#list.redraw();
  }

  focus() {
    if (this.#panel) this.#panel.focus?.();
    else this.#list.element.focus({ preventScroll: true });
  }

  #noteDeltas() {
    this.#hasDeltas = true;
    if (this.#source === this.#allEvents) this.#openView();
  }

  #pickView() {
    this.#isViewPicked = true;
    this.#openView();
  }

  #drawHint() {
    this.#hint.hidden = !missesContent(this.#run, this.#view.value);
  }

  #revealSelected() {
    if (!this.#source || this.#sequenceToReveal === null) return;
    const index = this.#source.locate(this.#sequenceToReveal);
    if (index === null) return;
    this.#sequenceToReveal = null;
    this.#list.reveal(index);
  }

  #offerViews() {
    const views = viewsOf(this.#run);
    this.#view.enableOnly(views);
    if (!views.includes(this.#view.value)) this.#view.set("events");
    this.#openView();
  }

  #openView() {
    const signal = this.#viewScope.restart();
    this.#scale.isMoving = false;
    this.#panel = this.#makePanel(signal);
    this.#source = this.#panel ? null : this.#makeSource(signal);
    this.element.dataset.view = this.#panel ? "panel" : this.#view.value;
    fill(this.#content, this.#panel?.element ?? this.#listing);
    this.#drawHint();
    this.#list.setSource(this.#source);
    this.select(this.#selectedSequence);
  }

  /** @param {AbortSignal} signal */
  #makePanel(signal) {
    if (this.#view.value === "conversation") return new ConversationView(signal, this.#run);
    if (this.#view.value === "documents") return new Documents(signal, this.#run.run_id);
    if (this.#run.legacy) return new LegacyTrace(signal, this.#run.run_id);
    return null;
  }

  /** @param {AbortSignal} signal */
  #makeSource(signal) {
    const runId = this.#run.run_id;
    const filter = this.#filters.value;
    const redraw = () => this.redraw();
    if (this.#view.value === "calls") return new Calls(signal, runId, filter, this.#scale, redraw);
    // With deltas left out, or the gaps of a damaged log, an event's number does not give its row.
    const hasGaps = this.#hasDeltas || this.#run.first_problem;
    if (!this.#filters.isActive && !hasGaps) return this.#allEvents;
    return new MatchingEvents(signal, runId, this.#connection, filter, redraw);
  }

  /**
   * @param {object} row
   * @param {Node} target
   */
  #click(row, target) {
    const isToggle = isInside(target, ".fold") && this.#source?.hasChildren?.(row);
    if (isToggle) this.#source?.setCollapsed?.(row);
    else this.#openEvent(row);
  }

  /**
   * @param {string} key
   * @param {object} row
   */
  #press(key, row) {
    if (key === "Enter" || key === " ") this.#openEvent(row);
    else if (key === "ArrowLeft") this.#source?.setCollapsed?.(row, true);
    else if (key === "ArrowRight") this.#source?.setCollapsed?.(row, false);
    else return false;
    return true;
  }

  /** @param {object} row */
  #openEvent(row) {
    const sequence = this.#source?.sequenceOf(row);
    if (sequence) location.hash = runLink(this.#run.run_id, sequence);
  }

  #follow() {
    this.#sequenceToReveal = null;
    this.#list.follow();
    this.focus();
  }

  /** @param {boolean} isAtEnd */
  #drawStatus(isAtEnd) {
    if (!this.#source) return;
    const { total, isComplete } = this.#source;
    const rows = formatCount(total, this.#filters.isActive ? "matching row" : "row");
    const deltas = this.#view.value === "events" && this.#run.delta_count;
    const leftOut = deltas ? `, without ${formatCount(deltas, "delta")} of streamed text` : "";
    setText(this.#count, isComplete ? `${rows}${leftOut}` : `${rows} so far…`);
    setText(this.#empty, total ? "" : this.#whyEmpty(isComplete));
    if (isAtEnd || this.#list.isFollowing) this.#unseenEvents = 0;
    const unseen = this.#unseenEvents;
    this.#back.hidden = isAtEnd;
    setText(this.#backLabel, unseen ? formatCount(unseen, "new event") : "Back to newest");
  }

  /** @param {boolean} isComplete */
  #whyEmpty(isComplete) {
    if (!isComplete) return "Reading the run…";
    return this.#filters.isActive ? "Nothing matches." : "No events yet.";
  }
}
