// One run. Its stream says when something has changed; the server says what that means.

import { runLink } from "../links.js";
import { get, nullIf } from "../server/api.js";
import { isDueToStall, isLive } from "../server/clock.js";
import { isDelta } from "../server/deltas.js";
import { Refresher } from "../server/refresher.js";
import { ChildScope, repeat } from "../signals.js";
import { el, fill, isInside, update } from "../view/dom.js";
import { sentence } from "../view/format.js";
import { icon } from "../view/icons.js";
import { Diagnosis } from "./diagnosis.js";
import { AllEvents } from "./event-sources.js";
import { heading } from "./heading.js";
import { Inspector } from "./inspector.js";
import { metricsView } from "./metrics.js";
import { plotView } from "./plot.js";
import { Timeline } from "./timeline.js";

/** @import { Params } from "../routes.js" */
/** @import { Visits } from "../runs/visits.js" */
/** @import { Connection } from "../server/connection.js" */
/** @import { Run, RunEvent } from "../server/types.js" */
/** @import { View } from "./views.js" */

/**
 * What the page holds of one log. All of it is dropped when the run's log is replaced.
 * @typedef {object} Log
 * @property {AbortSignal} signal
 * @property {AllEvents} events
 * @property {Timeline} [timeline] Made once the run exists.
 * @property {number} [countedEvents] How many the metrics were last asked for, deltas aside.
 */

const TAIL = 200;
const TICK_MS = 1000;
const SEQUENCE = /^[1-9]\d{0,15}$/;

export class RunPage {
  element = el("div.run-page", { onkeydown: (event) => this.#press(event) });
  #runId;
  #connection;
  #visits;
  /** @type {Run | null} */
  #run = null;
  /**
   * The event that the address names.
   * @type {number | null}
   */
  #sequence = null;
  /**
   * The view that the address names.
   * @type {View | null}
   */
  #view = null;
  /** Deltas have come since the run was asked for. They are not worth a request each. */
  #hasNewDeltas = false;
  #heading = el("header.heading");
  #notice = el("p.notice", { role: "status" });
  #metrics = el("dl.metrics");
  #plot = el("figure.plot");
  #body = el("div.run-body");
  #diagnosis;
  #inspector;
  #logScope;
  /** @type {Log} */
  #log;
  #runRefresher;
  #diagnosisRefresher;
  #metricsRefresher;
  #plotRefresher;

  /**
   * @param {AbortSignal} signal
   * @param {string} runId
   * @param {Connection} connection
   * @param {Visits} visits
   */
  constructor(signal, runId, connection, visits) {
    this.#runId = runId;
    this.#connection = connection;
    this.#visits = visits;
    this.#diagnosis = new Diagnosis(runId);
    this.#inspector = new Inspector(signal, runId, () => this.#deselect());
    const top = el("div.run-main", this.#heading, this.#notice, this.#body);
    fill(this.element, top, this.#inspector.element);

    this.#runRefresher = new Refresher(signal, () => this.#loadRun(this.#log), {
      cooldownMs: 150,
      onError: (error) => {
        if (!error.isTransient) fill(this.#notice, sentence(error.message));
      },
    });
    const paced = { cooldownMs: 400 };
    this.#diagnosisRefresher = new Refresher(signal, () => this.#loadDiagnosis(signal), paced);
    this.#metricsRefresher = new Refresher(signal, () => this.#loadMetrics(signal), paced);
    this.#plotRefresher = new Refresher(signal, () => this.#loadPlot(signal), { cooldownMs: 1000 });
    repeat(signal, TICK_MS, () => this.#tick());

    this.#logScope = new ChildScope(signal);
    this.#log = this.#followLog();
    this.#runRefresher.request();
  }

  /** @param {Params} params */
  navigate({ view, sequence = "" }) {
    this.#sequence = SEQUENCE.test(sequence) ? Number(sequence) : null;
    this.#view = view === "calls" || view === "conversation" ? view : null;
    this.#inspect();
    this.#log.timeline?.select(this.#sequence, this.#view);
  }

  /** A link to a message leaves the panel shut: on a phone it would cover the message. */
  #inspect() {
    this.#inspector.show(this.#view === "conversation" ? null : this.#sequence);
  }

  /** @returns {Log} */
  #followLog() {
    const signal = this.#logScope.restart();
    const query = { run_id: this.#runId, tail: TAIL };
    this.#connection.subscribe(signal, query, {
      events: (events) => this.#append(events),
      ready: () => this.#runRefresher.request(),
      problem: () => this.#runRefresher.request(),
      reset: () => this.#startOver(),
    });
    const events = new AllEvents(signal, this.#runId, () => this.#log.timeline?.redraw());
    return { signal, events };
  }

  /** @param {RunEvent[]} events */
  #append(events) {
    this.#log.events.append(events);
    this.#log.timeline?.append(events);
    this.#inspector.append(events);
    if (events.every(isDelta)) this.#hasNewDeltas = true;
    else this.#runRefresher.request();
  }

  #startOver() {
    this.#log = this.#followLog();
    fill(this.#body);
    fill(
      this.#notice,
      icon("corrupt"),
      "This run's log was replaced or removed while you watched.",
    );
    this.#inspect();
    this.#runRefresher.request();
  }

  /** @param {Log} log */
  async #loadRun(log) {
    this.#hasNewDeltas = false;
    const params = { run_id: this.#runId };
    const run = await get(log.signal, "/api/runs/{run_id}", params).catch(nullIf(404));
    this.#run = run;
    this.#drawHeading();
    if (!run) {
      fill(this.#body, el("p.foot", "There is no such run yet. It appears with its first event."));
      return;
    }
    this.#visits.noteOpened(run);
    log.events.extendTo(run.last_sequence);
    if (log.timeline) log.timeline.setRun(run);
    else log.timeline = this.#openTimeline(log, run);
    this.#body.classList.toggle("no-analysis", !hasAnalysis(run));
    this.#body.classList.toggle("has-content", hasAnalysis(run) && run.has_content);
    this.#inspector.setRun(run);
    this.#diagnosisRefresher.request();
    const countedEvents = run.event_count - run.delta_count;
    if (countedEvents !== log.countedEvents) this.#metricsRefresher.request();
    log.countedEvents = countedEvents;
  }

  /**
   * @param {Log} log
   * @param {Run} run
   */
  #openTimeline(log, run) {
    const timeline = new Timeline(log.signal, run, this.#connection, log.events);
    const figures = el("section.card.figures", this.#metrics, this.#plot);
    fill(this.#body, el("div.overview", this.#diagnosis.element, figures), timeline.element);
    timeline.select(this.#sequence, this.#view);
    return timeline;
  }

  /** @param {AbortSignal} signal */
  async #loadDiagnosis(signal) {
    if (!this.#run || !hasAnalysis(this.#run)) return;
    const diagnosis = await get(signal, "/api/runs/{run_id}/diagnosis", { run_id: this.#runId });
    this.#diagnosis.show(diagnosis);
  }

  /** @param {AbortSignal} signal */
  async #loadMetrics(signal) {
    if (!this.#run || !hasAnalysis(this.#run)) return;
    const metrics = await get(signal, "/api/runs/{run_id}/metrics", { run_id: this.#runId });
    update(this.#metrics, metricsView(metrics));
    this.#plotRefresher.request();
  }

  /** @param {AbortSignal} signal */
  async #loadPlot(signal) {
    const plot = await get(signal, "/api/runs/{run_id}/plot", { run_id: this.#runId });
    update(this.#plot, plotView(this.#runId, plot));
  }

  #drawHeading() {
    update(this.#heading, heading(this.#runId, this.#run));
    if (this.#run && !hasAnalysis(this.#run)) this.#diagnosis.showWhyNot(this.#run);
  }

  #tick() {
    if (!this.#run || this.#connection.state !== "connected") return;
    if (!isLive(this.#run) && !this.#hasNewDeltas) return;
    this.#drawHeading();
    if (this.#hasNewDeltas || isDueToStall(this.#run)) {
      this.#runRefresher.request();
    } else if (!document.hidden) {
      this.#diagnosisRefresher.request(); // the diagnosis says how long the wait has been
    }
  }

  #deselect() {
    location.hash = runLink(this.#runId);
    this.#log.timeline?.focus();
  }

  /** @param {KeyboardEvent} event */
  #press({ key, target }) {
    if (key === "Escape" && this.#sequence && !isInside(target, "input")) this.#deselect();
  }
}

/**
 * The server gives no diagnosis, metrics or plot of an old run or a damaged one.
 * @param {Run} run
 */
function hasAnalysis(run) {
  return !run.legacy && !run.first_problem;
}
