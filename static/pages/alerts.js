// Alerts with the state of their delivery, and the failures of observers.

import { runLink } from "../links.js";
import { ApiError, get, post } from "../server/api.js";
import { Refresher } from "../server/refresher.js";
import { Choice } from "../view/controls.js";
import { el, fill, update } from "../view/dom.js";
import { formatClock, formatCount, formatMoment, sentence } from "../view/format.js";
import { statusBadge } from "../view/icons.js";

/** @import { Alert, Schemas } from "../server/types.js" */

const PAGE_SIZE = 100;
const POLL_MS = 2000; // deliveries are not events, so no stream announces them
const STATUSES = { "": "All", failed: "Failed", pending: "Pending", delivered: "Delivered" };

/**
 * As a label: empty when there is none.
 * @param {AbortSignal} signal
 */
export async function countUndelivered(signal) {
  const { alerts, next_cursor } = await get(signal, "/api/alerts", { status: "failed", limit: 9 });
  if (!alerts.length) return "";
  return `${alerts.length}${next_cursor ? "+" : ""} failed`;
}

export class AlertsPage {
  #limit = PAGE_SIZE;
  #errorsVersion = "";
  #status = new Choice("Delivery", STATUSES, () => this.#refresher.request());
  #alerts = el("div.card.alerts");
  #errors = el("div.card.observer-errors");
  #failure = el("p.failure", { role: "alert" });
  /** @type {Refresher} */
  #refresher;

  /** @param {AbortSignal} signal */
  constructor(signal) {
    const load = () => Promise.all([this.#loadAlerts(signal), this.#loadErrors(signal)]);
    this.#refresher = new Refresher(signal, load, { pollMs: POLL_MS });
    this.element = el(
      "div.sheet",
      el("header", el("h1", "Alerts"), this.#status.element),
      this.#failure,
      this.#alerts,
      el("header", el("h2", "Observer errors")),
      this.#errors,
    );
    this.#refresher.request();
  }

  /** @param {AbortSignal} signal */
  async #loadAlerts(signal) {
    const status = this.#status.value;
    const alerts = [];
    /** @type {string | null} */
    let cursor = null;
    do {
      /** @type {Schemas["AlertsPage"]} */
      const page = await get(signal, "/api/alerts", { status, limit: PAGE_SIZE, cursor });
      alerts.push(...page.alerts);
      cursor = page.next_cursor;
    } while (cursor && alerts.length < this.#limit);
    const none = status
      ? `No ${status} alerts.`
      : ["No alerts. ", el("code", "serve --webhook URL"), " sends one for each failed tool call."];
    const more = el("button", { onclick: () => this.#showMore() }, "Show older alerts");
    update(
      this.#alerts,
      alerts.length ? alerts.map((alert) => this.#alertView(alert)) : el("p.foot", none),
      cursor && el("div.foot", more),
    );
  }

  /** @param {AbortSignal} signal */
  async #loadErrors(signal) {
    const { observer_errors } = await get(signal, "/api/observer-errors", {});
    const errors = observer_errors.toReversed();
    const version = `${errors.length} ${errors[0]?.timestamp}`;
    if (version === this.#errorsVersion) return; // there may be many, and they rarely change
    this.#errorsVersion = version;
    update(this.#errors, errors.length ? errors.map(errorView) : el("p.foot", "None has failed."));
  }

  #showMore() {
    this.#limit += PAGE_SIZE;
    this.#refresher.request();
  }

  /** @param {Alert} alert */
  #alertView(alert) {
    const facts = [
      alert.run_id,
      `${alert.rule} → ${alert.destination}`,
      formatCount(alert.attempts, "attempt"),
      alert.suppressed > 0 && `${alert.suppressed} more held back`,
      alert.status === "pending" &&
        alert.next_attempt_at &&
        `next at ${formatClock(alert.next_attempt_at)}`,
    ];
    const resend = { "data-alert": alert.id, onclick: () => this.#resend(alert.id) };
    return el(
      "article.entry",
      statusBadge(alert.status),
      el(
        "div",
        el("a", { href: runLink(alert.run_id, alert.sequence) }, alert.summary),
        el("p.muted", facts.filter(Boolean).join(" · ")),
        alert.last_error && el("p.failure", alert.last_error),
      ),
      el("time", formatMoment(alert.created_at)),
      alert.status !== "pending" && el("button", resend, "Resend"),
    );
  }

  /** @param {string} id */
  async #resend(id) {
    try {
      await post("/api/alerts/{id}/retry", { id }, {});
      fill(this.#failure);
    } catch (error) {
      if (!(error instanceof ApiError)) throw error;
      fill(this.#failure, sentence(`it was not resent: ${error.message}`));
    }
    this.#refresher.request();
  }
}

/** @param {Schemas["ObserverError"]} observerError */
function errorView({ observer, run_id, event_id, error, timestamp }) {
  const isOfRun = run_id && run_id !== "*";
  return el(
    "article.entry",
    statusBadge("failed"),
    el(
      "div",
      el("strong", observer),
      el("p.failure", error),
      isOfRun &&
        el("p.muted", el("a", { href: runLink(run_id) }, run_id), event_id && ` · ${event_id}`),
    ),
    el("time", formatMoment(timestamp)),
  );
}
