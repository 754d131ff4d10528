// One run. Its stream says when something has changed; the server says what that means.

import { runLink } from "../routes.js";
import { get, nullIf, runPath } from "../server/api.js";
import { isDueToStall, isLive } from "../server/clock.js";
import { Refresher } from "../server/refresher.js";
import { el, fill, update } from "../view/dom.js";
import { sentence } from "../view/format.js";
import { icon } from "../view/icons.js";
import { Diagnosis } from "./diagnosis.js";
import { AllEvents } from "./event-sources.js";
import { heading } from "./heading.js";
import { Inspector } from "./inspector.js";
import { metricsView } from "./metrics.js";
import { plotView } from "./plot.js";
import { Timeline } from "./timeline.js";

const TAIL = 200;
const TICK_MS = 1000;

export class RunPage {
  element = el("div.run-page", { onkeydown: (event) => this.#press(event) });
  #runId;
  #connection;
  #visits;
  #run = null;
  #sequence = null;
  #heading = el("header.heading");
  #notice = el("p.notice", { role: "status" });
  #metrics = el("dl.metrics");
  #plot = el("figure.plot");
  #body = el("div.run-body");
  #diagnosis;
  #inspector;
  #events;
  #timeline = null;
  #unsubscribe = null;
  #loadingRun = new Refresher(() => this.#loadRun(), {
    rest: 150,
    onError: (error) => error.mayPass || fill(this.#notice, sentence(error.message)),
  });
  #loadingFolds = new Refresher(() => this.#loadFolds(), { rest: 400 });
  #loadingPlot = new Refresher(() => this.#loadPlot(), { rest: 1000 });
  #ticker = setInterval(() => this.#tick(), TICK_MS);
  #isClosed = false;

  constructor(runId, connection, visits) {
    this.#runId = runId;
    this.#connection = connection;
    this.#visits = visits;
    this.#diagnosis = new Diagnosis(runId);
    this.#inspector = new Inspector(runId, () => this.#deselect());
    const top = el("div.run-main", this.#heading, this.#notice, this.#body);
    fill(this.element, top, this.#inspector.element);
    this.#listen();
  }

  select(sequence) {
    this.#sequence = sequence;
    this.#inspector.show(sequence);
    this.#timeline?.select(sequence);
  }

  close() {
    this.#isClosed = true;
    clearInterval(this.#ticker);
    for (const loading of [this.#loadingRun, this.#loadingFolds, this.#loadingPlot]) loading.stop();
    this.#inspector.close();
    this.#stopListening();
  }

  #listen() {
    this.#events = new AllEvents(this.#runId, () => this.#timeline?.redraw());
    const changed = () => this.#loadingRun.request();
    const events = (events) => {
      this.#events.append(events);
      this.#timeline?.noteNewEvents();
      changed();
    };
    const handlers = { events, ready: changed, problem: changed, reset: () => this.#startOver() };
    this.#unsubscribe = this.#connection.subscribe({ run_id: this.#runId, tail: TAIL }, handlers);
    changed();
  }

  #stopListening() {
    this.#unsubscribe();
    this.#events.close();
    this.#timeline?.close();
    this.#timeline = null;
  }

  #startOver() {
    this.#stopListening();
    fill(this.#body);
    fill(
      this.#notice,
      icon("corrupt"),
      "This run's log was replaced or removed while you watched.",
    );
    this.#inspector.show(this.#sequence);
    this.#listen();
  }

  async #loadRun() {
    const events = this.#events;
    const run = await get(runPath(this.#runId)).catch(nullIf(404));
    if (this.#isClosed || events !== this.#events) return; // the answer is about an older log
    this.#run = run;
    this.#drawHeading();
    if (!run) {
      fill(this.#body, el("p.foot", "There is no such run yet. It appears with its first event."));
      return;
    }
    this.#visits.noteOpened(run);
    events.extendTo(run.last_sequence);
    if (this.#timeline) this.#timeline.setRun(run);
    else this.#openTimeline(run);
    this.#body.classList.toggle("unfolded", !this.#canFold());
    this.#inspector.setRun(run);
    this.#loadingFolds.request();
  }

  #openTimeline(run) {
    this.#timeline = new Timeline(run, this.#connection, this.#events);
    const figures = el("section.card.figures", this.#metrics, this.#plot);
    fill(this.#body, el("div.overview", this.#diagnosis.element, figures), this.#timeline.element);
    this.#timeline.select(this.#sequence);
  }

  #canFold() {
    return Boolean(this.#run) && !this.#run.legacy && !this.#run.first_problem;
  }

  async #loadFolds() {
    if (!this.#canFold()) return;
    const [diagnosis, metrics] = await Promise.all([this.#get("diagnosis"), this.#get("metrics")]);
    this.#diagnosis.show(diagnosis);
    update(this.#metrics, metricsView(metrics));
    this.#loadingPlot.request();
  }

  async #loadPlot() {
    update(this.#plot, plotView(this.#runId, await this.#get("plot")));
  }

  #get(fold) {
    return get(runPath(this.#runId, fold));
  }

  #drawHeading() {
    update(this.#heading, heading(this.#runId, this.#run));
    if (this.#run && !this.#canFold()) this.#diagnosis.showWhyNot(this.#run);
  }

  #tick() {
    if (!this.#run || !isLive(this.#run) || this.#connection.state !== "connected") return;
    this.#drawHeading();
    if (isDueToStall(this.#run)) this.#loadingRun.request();
    else if (!document.hidden) this.#loadingFolds.request(); // it says how long the wait has been
  }

  #deselect() {
    location.hash = runLink(this.#runId);
    this.#timeline?.focus();
  }

  #press({ key, target }) {
    if (key === "Escape" && this.#sequence && !target.matches("input")) this.#deselect();
  }
}
