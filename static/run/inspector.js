// The panel with one event's full JSON, and its call: the other events, figures and messages.

import { Exchange } from "../conversation/exchange.js";
import { isFailedSpan } from "../failures.js";
import { runLink, viewLink } from "../links.js";
import { get, nullIf } from "../server/api.js";
import { Refresher } from "../server/refresher.js";
import { ChildScope } from "../signals.js";
import { copyButton } from "../view/copy.js";
import { el, fill, update } from "../view/dom.js";
import { eventType } from "../view/events.js";
import { formatDuration, formatNumber, sentence } from "../view/format.js";
import { iconButton, statusBadge } from "../view/icons.js";
import { jsonText, jsonView, keepDigits } from "../view/json.js";
import { callFacts } from "./call-facts.js";
import { kindLabel } from "./call-row.js";

/** @import { Run, RunEvent, Span } from "../server/types.js" */

export class Inspector {
  #runId;
  /** @type {number | null} */
  #sequence = null;
  /** @type {RunEvent | null} */
  #event = null;
  /** @type {Span | null} */
  #span = null;
  #hasContent = false;
  /** @type {{ spanId: string, view: Exchange } | null} */
  #exchange = null;
  #exchangeScope;
  #title = el("h2");
  #messages = el("div");
  #call = el("section.call-steps");
  #json = el("div.event-json");
  #eventRefresher;
  // Apart, because a large run's calls take longer than its events.
  #callRefresher;

  /**
   * @param {AbortSignal} signal
   * @param {string} runId
   * @param {() => void} onClose
   */
  constructor(signal, runId, onClose) {
    this.#runId = runId;
    this.#exchangeScope = new ChildScope(signal);
    this.#eventRefresher = new Refresher(signal, () => this.#loadEvent(signal), {
      onError: (error) => fill(this.#json, el("p.foot", sentence(error.message))),
    });
    this.#callRefresher = new Refresher(signal, () => this.#loadCall(signal));
    const header = el(
      "header",
      this.#title,
      copyButton(signal, "link", "Copy the link to this event", () => location.href),
      copyButton(signal, "copy", "Copy the JSON", () => jsonText(this.#event)),
      iconButton("close", "Close", onClose),
    );
    const attributes = { "aria-label": "Event", hidden: true };
    const parts = [header, this.#call, this.#messages, this.#json];
    this.element = el("aside.inspector", attributes, parts);
  }

  /** @param {number | null} sequence */
  show(sequence) {
    this.#sequence = sequence;
    this.#event = null;
    this.element.hidden = !sequence;
    if (!this.#span?.events.some((step) => step.sequence === sequence)) this.#span = null;
    this.#drawCall();
    if (!sequence) return;
    fill(this.#title, `Event ${formatNumber(sequence)}`);
    fill(this.#json);
    this.#eventRefresher.request();
  }

  /**
   * A link may be ahead of the run, and an open call goes on.
   * @param {Run} run
   */
  setRun(run) {
    if (run.has_content !== this.#hasContent) {
      this.#hasContent = run.has_content;
      this.#drawCall();
    }
    if (!this.#sequence) return;
    if (!this.#event && run.last_sequence >= this.#sequence) this.#eventRefresher.request();
    else if (this.#span?.status === "open") this.#callRefresher.request();
  }

  /** @param {RunEvent[]} events */
  append(events) {
    this.#exchange?.view.append(events);
  }

  /** @param {AbortSignal} signal */
  async #loadEvent(signal) {
    const sequence = this.#sequence;
    if (!sequence || this.#event) return;
    const page = await get(
      signal,
      "/api/runs/{run_id}/events",
      { run_id: this.#runId, after_sequence: sequence - 1, limit: 1, allow_partial: true },
      keepDigits,
    ).catch(nullIf(404));
    if (sequence !== this.#sequence) return;
    this.#event = page?.events.find((event) => event.sequence === sequence) ?? null;
    if (!this.#event) {
      fill(this.#json, el("p.foot", "The run has no such event."));
      return;
    }
    fill(this.#title, eventType(this.#event.event_type), el("span.muted", `#${sequence}`));
    fill(this.#json, jsonView(this.#event));
    this.#callRefresher.request();
  }

  /** @param {AbortSignal} signal */
  async #loadCall(signal) {
    const sequence = this.#sequence;
    if (!sequence) return;
    const page = await get(signal, "/api/runs/{run_id}/trace", {
      run_id: this.#runId,
      view: "tree",
      at_sequence: sequence,
      limit: 1,
    }).catch(nullIf(409));
    if (sequence !== this.#sequence) return;
    const spans = page && "spans" in page ? page.spans : [];
    this.#span = spans[0] ?? null;
    this.#drawCall();
  }

  #drawExchange() {
    const span = this.#span;
    if (span && span.span_id === this.#exchange?.spanId) {
      this.#exchange.view.setSpan(span);
      return;
    }
    const signal = this.#exchangeScope.restart();
    this.#exchange = null;
    if (span?.kind === "llm" && this.#hasContent) {
      this.#exchange = { spanId: span.span_id, view: new Exchange(signal, this.#runId, span) };
    }
    fill(this.#messages, this.#exchange?.view.element);
  }

  /** @param {Span} span */
  #messageLink({ kind, start_sequence }) {
    if (!this.#hasContent || !["llm", "tool", "agent"].includes(kind)) return null;
    const href = viewLink(this.#runId, "conversation", start_sequence);
    return el("a.to-message", { href }, "Show in the conversation");
  }

  #drawCall() {
    this.#drawExchange();
    const span = this.#span;
    if (!span || span.status === "instant") {
      fill(this.#call);
      return;
    }
    const steps = span.events.map(({ sequence, event_type }) => {
      const href = runLink(this.#runId, sequence);
      const attributes = { href, "aria-current": sequence === this.#sequence && "true" };
      return el("a", attributes, eventType(event_type), el("span.muted", `#${sequence}`));
    });
    update(
      this.#call,
      el(
        "h3",
        { "data-kind": span.kind },
        el("span.kind", kindLabel(span)),
        el("span.name", span.name),
        span.duration_ms !== null && el("span.muted", formatDuration(span.duration_ms)),
        statusBadge(span.status),
      ),
      span.error && el(isFailedSpan(span) ? "p.failure" : "p.muted", span.error),
      callFacts(span),
      el("nav", { "aria-label": "Events of this call" }, steps),
      this.#messageLink(span),
    );
  }
}
