// Assembles the dashboard, and shows the page that the address names.

import { Frame } from "./frame.js";
import { signInPage } from "./pages/sign-in.js";
import { matchRoute, staysOnPage } from "./routes.js";
import { RunList } from "./runs/list.js";
import { Visits } from "./runs/visits.js";
import { watchActivity } from "./server/activity.js";
import { access } from "./server/api.js";
import { Connection } from "./server/connection.js";
import { ChildScope } from "./signals.js";

/** @import { Match, Page } from "./routes.js" */

const dashboard = new AbortController();
const { signal } = dashboard;
const pageScope = new ChildScope(signal);
const connection = new Connection(signal);
const visits = new Visits(signal);
const runs = new RunList(signal, visits);
const frame = new Frame(signal, connection, runs.element);
/** @type {{ match: Match, page: Page } | null} */
let shown = null;

function navigate() {
  const match = matchRoute(location.hash);
  if (!shown || !staysOnPage(shown.match, match)) {
    const page = match.route.open(pageScope.restart(), match.params, { connection, visits });
    shown = { match, page };
    frame.show(match, page.element);
    runs.markOpen(match.params.runId);
  }
  shown.page.navigate?.(match.params);
}

function askForToken() {
  dashboard.abort();
  document.body.replaceChildren(signInPage());
  document.querySelector("input")?.focus();
}

access.addEventListener("unauthorized", askForToken, { signal });
window.addEventListener("hashchange", navigate, { signal });
document.body.replaceChildren(frame.element);
watchActivity(signal, connection, () => runs.refresh());
navigate();
