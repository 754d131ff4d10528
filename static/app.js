// Assembles the page, and shows what the address names.

import { Frame } from "./frame.js";
import { AlertsPage } from "./pages/alerts.js";
import { SearchPage } from "./pages/search.js";
import { signInPage } from "./pages/sign-in.js";
import { parseRoute } from "./routes.js";
import { RunPage } from "./run/page.js";
import { RunList } from "./runs/list.js";
import { Visits } from "./runs/visits.js";
import { access } from "./server/api.js";
import { Connection } from "./server/connection.js";
import { watchActivity } from "./server/doorbell.js";

const connection = new Connection();
const visits = new Visits();
const runs = new RunList(visits);
const frame = new Frame(connection, runs.element);
let shown = { route: {}, page: null };

function makePage(route) {
  if (route.page === "run") return new RunPage(route.runId, connection, visits);
  if (route.page === "search") return new SearchPage(route.text);
  return route.page === "alerts" ? new AlertsPage() : null;
}

function navigate() {
  const route = parseRoute(location.hash);
  const isSameRun = route.page === "run" && route.runId === shown.route.runId;
  if (!isSameRun) {
    shown.page?.close();
    shown = { route, page: makePage(route) };
    frame.show(route, shown.page?.element);
    runs.markOpen(route.runId);
  }
  if (route.page === "run") shown.page.select(route.sequence);
}

function askForToken() {
  window.removeEventListener("hashchange", navigate);
  connection.close();
  for (const part of [shown.page, runs, frame]) part?.close();
  document.body.replaceChildren(signInPage());
  document.querySelector("input").focus();
}

access.addEventListener("refused", askForToken, { once: true });
window.addEventListener("hashchange", navigate);
document.body.replaceChildren(frame.element);
watchActivity(connection, () => runs.refresh());
navigate();
