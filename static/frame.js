// What surrounds every page: navigation, search, the state of the connection, and the theme.

import { searchLink } from "./links.js";
import { countUndelivered } from "./pages/alerts.js";
import { signOutButton } from "./pages/sign-in.js";
import { Refresher } from "./server/refresher.js";
import { recall, remember } from "./storage.js";
import { el, fill, isInside } from "./view/dom.js";
import { formatClock } from "./view/format.js";
import { icon, iconButton } from "./view/icons.js";

/** @import { Match } from "./routes.js" */
/** @import { Connection } from "./server/connection.js" */

const CONNECTION_LABELS = {
  connecting: "Connecting",
  connected: "Connected",
  reconnecting: "Reconnecting",
  offline: "Offline",
};
const ALERT_COUNT_MS = 10_000;

export class Frame {
  #connection;
  #state = el("span.connection", { role: "status" });
  #banner = el("div.banner", { role: "alert", hidden: true });
  #undelivered = el("span.count", { title: "Alerts that could not be delivered" });
  #links = {
    runs: el("a", { href: "#/" }, "Runs"),
    alerts: el("a", { href: "#/alerts" }, "Alerts", this.#undelivered),
  };
  #search = el("input", {
    type: "search",
    placeholder: "Search all events",
    "aria-label": "Search all events",
  });
  #page = el("div.page", { tabindex: -1 });

  /**
   * @param {AbortSignal} signal
   * @param {Connection} connection
   * @param {HTMLElement} runList
   */
  constructor(signal, connection, runList) {
    this.#connection = connection;
    const main = el("main", runList, this.#page);
    this.element = el("div.frame", this.#bar(), this.#banner, main);
    connection.addEventListener("change", () => this.#showConnection(), { signal });
    document.addEventListener("keydown", (event) => this.#focusSearch(event), { signal });
    this.#showConnection();
    new Refresher(signal, () => this.#countAlerts(signal), { pollMs: ALERT_COUNT_MS }).request();
  }

  /**
   * @param {Match} match
   * @param {HTMLElement} [content]
   */
  show({ route, params }, content) {
    this.element.dataset.page = route.name;
    document.title = `${route.title(params)} · RunLens`;
    this.#search.value = params.text ?? "";
    for (const [section, link] of Object.entries(this.#links)) {
      link.ariaCurrent = section === route.section ? "page" : null;
    }
    fill(this.#page, content);
    if (route.takesFocus) this.#page.focus();
  }

  #bar() {
    /** @param {SubmitEvent} event */
    const onsubmit = (event) => {
      event.preventDefault();
      const text = this.#search.value.trim();
      location.hash = text ? searchLink(text) : "#/";
    };
    return el(
      "header.bar",
      el("a.brand", { href: "#/" }, el("img", { src: "static/icon.svg", alt: "" }), "RunLens"),
      el("nav", Object.values(this.#links)),
      el("form.field", { role: "search", onsubmit }, icon("search"), this.#search, el("kbd", "/")),
      this.#state,
      themeButton(),
      signOutButton(),
    );
  }

  #showConnection() {
    const { state, lostAt, refusal } = this.#connection;
    this.element.dataset.connection = state;
    fill(this.#state, icon(state), el("span", CONNECTION_LABELS[state]));
    this.#banner.hidden = state !== "offline";
    fill(
      this.#banner,
      icon("offline"),
      el(
        "span",
        el("strong", refusal ?? "This page cannot reach the server."),
        ` It shows what was known at ${formatClock(lostAt)}; your agents may be running normally.`,
        " It will catch up by itself.",
      ),
      el("button", { onclick: () => this.#connection.retryNow() }, "Retry now"),
    );
  }

  /** @param {AbortSignal} signal */
  async #countAlerts(signal) {
    this.#undelivered.textContent = await countUndelivered(signal);
  }

  /** @param {KeyboardEvent} event */
  #focusSearch(event) {
    if (event.key !== "/" || isInside(event.target, "input, select")) return;
    event.preventDefault();
    this.#search.focus();
  }
}

function themeButton() {
  const root = document.documentElement;
  root.dataset.theme = recall("theme") ?? "system";
  return iconButton("theme", "Switch between light and dark", () => {
    const opposite = matchMedia("(prefers-color-scheme: dark)").matches ? "light" : "dark";
    const theme = root.dataset.theme === opposite ? "system" : opposite;
    root.dataset.theme = theme;
    remember("theme", theme);
  });
}
