// What surrounds every page: navigation, search, the state of the connection, and the theme.

import { countUndelivered } from "./pages/alerts.js";
import { signOutButton } from "./pages/sign-in.js";
import { searchLink } from "./routes.js";
import { Refresher } from "./server/refresher.js";
import { recall, remember } from "./storage.js";
import { el, fill } from "./view/dom.js";
import { formatClock } from "./view/format.js";
import { icon, iconButton } from "./view/icons.js";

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
  #counting = new Refresher(() => this.#countAlerts(), { every: ALERT_COUNT_MS });

  constructor(connection, runList) {
    this.#connection = connection;
    const main = el("main", runList, this.#page);
    this.element = el("div.frame", this.#bar(), this.#banner, main);
    connection.addEventListener("change", () => this.#showConnection());
    document.addEventListener("keydown", (event) => this.#focusSearch(event));
    this.#showConnection();
    this.#counting.request();
  }

  show(route, content) {
    this.element.dataset.page = route.page;
    document.title = `${route.runId ?? route.text ?? (content ? "Alerts" : "Runs")} · RunLens`;
    this.#search.value = route.text ?? "";
    this.#links.runs.ariaCurrent = route.page.startsWith("run") ? "page" : null;
    this.#links.alerts.ariaCurrent = route.page === "alerts" ? "page" : null;
    fill(this.#page, content);
    // Or the keyboard would have to pass every run in the list to get here.
    if (route.page === "run") this.#page.focus();
  }

  close() {
    this.#counting.stop();
  }

  #bar() {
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

  async #countAlerts() {
    this.#undelivered.textContent = await countUndelivered();
  }

  #focusSearch(event) {
    if (event.key !== "/" || event.target.matches("input, select")) return;
    event.preventDefault();
    this.#search.focus();
  }
}

function themeButton() {
  const root = document.documentElement;
  root.dataset.theme = recall("theme", "system");
  return iconButton("theme", "Switch between light and dark", () => {
    const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    const other = system === "dark" ? "light" : "dark";
    root.dataset.theme = root.dataset.theme === other ? "system" : other;
    remember("theme", root.dataset.theme);
  });
}
