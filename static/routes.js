// The route table: which page each address opens. A new page is a new row.

import { AlertsPage } from "./pages/alerts.js";
import { SearchPage } from "./pages/search.js";
import { RunPage } from "./run/page.js";

/** @import { Visits } from "./runs/visits.js" */
/** @import { Connection } from "./server/connection.js" */

/** @typedef {Record<string, string>} Params The decoded `:name` segments of a path. */
/** @typedef {{ connection: Connection, visits: Visits }} Services */
/** @typedef {{ route: Route, params: Params }} Match */

/**
 * @typedef {object} Page
 * @property {HTMLElement} [element]
 * @property {(params: Params) => void} [navigate] Gets each address that the page is shown for.
 */

/**
 * @typedef {object} Route
 * @property {string} name The frame's `data-page`, by which the styles lay it out.
 * @property {string[]} paths What follows `#/`. An address may go on beyond its path.
 * @property {(signal: AbortSignal, params: Params, services: Services) => Page} open
 *   The signal aborts when the page is left.
 * @property {(params: Params) => string} title
 * @property {string} [key] A parameter. The page stays open while its value stays the same.
 * @property {"runs" | "alerts"} [section] The link in the top bar that is marked as current.
 * @property {boolean} [takesFocus] Spares the keyboard a pass through the run list beside it.
 */

/**
 * The first path that matches wins, and the last matches every address.
 * @type {Route[]}
 */
const ROUTES = [
  {
    name: "run",
    paths: ["runs/:runId/:view/:sequence", "runs/:runId"],
    open: (signal, { runId }, { connection, visits }) =>
      new RunPage(signal, runId, connection, visits),
    title: ({ runId }) => runId,
    key: "runId",
    section: "runs",
    takesFocus: true,
  },
  {
    name: "search",
    paths: ["search/:text"],
    open: (signal, { text }) => new SearchPage(signal, text),
    title: ({ text }) => text,
  },
  {
    name: "alerts",
    paths: ["alerts"],
    open: (signal) => new AlertsPage(signal),
    title: () => "Alerts",
    section: "alerts",
  },
  {
    name: "runs",
    paths: [""],
    open: () => ({}), // the run list is part of the frame
    title: () => "Runs",
    section: "runs",
  },
];

/**
 * @param {string} hash
 * @returns {Match}
 */
export function matchRoute(hash) {
  const segments = hash.split("/").slice(1).map(decode);
  for (const route of ROUTES) {
    for (const path of route.paths) {
      const params = matchPath(path, segments);
      if (params) return { route, params };
    }
  }
  throw new Error("the last route must match every address");
}

/**
 * @param {Match} from
 * @param {Match} to
 */
export function staysOnPage(from, to) {
  const { key } = to.route;
  if (!key || from.route !== to.route) return false;
  return from.params[key] === to.params[key];
}

/**
 * @param {string} path
 * @param {string[]} segments
 */
function matchPath(path, segments) {
  /** @type {Params} */
  const params = {};
  const parts = path.split("/").filter(Boolean);
  for (const [index, part] of parts.entries()) {
    const segment = segments[index];
    if (!segment) return null;
    if (part.startsWith(":")) params[part.slice(1)] = segment;
    else if (part !== segment) return null;
  }
  return params;
}

/** @param {string} segment */
function decode(segment) {
  try {
    return decodeURIComponent(segment);
  } catch {
    return segment; // typed by hand, with a bare "%"
  }
}
