// Icons on a 16-unit grid. Every state has a shape of its own, so none depends on colour.

import { el, svg } from "./dom.js";

/** @typedef {keyof typeof PATHS} IconName */

const RING = "M8 1.75a6.25 6.25 0 1 0 0 12.5 6.25 6.25 0 0 0 0-12.5z";
const SHAPES = {
  running: "M8 1.75A6.25 6.25 0 1 1 1.75 8",
  completed: `${RING}M5.4 8.2l1.8 1.8 3.4-3.8`,
  failed: `${RING}M5.9 5.9l4.2 4.2m0-4.2l-4.2 4.2`,
  stalled: `${RING}M6.4 5.8v4.4m3.2-4.4v4.4`,
  corrupt: "M8 2l6.5 11.5h-13zM8 6.5v3m0 1.9v.1",
  denied: `${RING}M3.7 3.7l8.6 8.6`,
  waiting: `${RING}M8 4.8V8l2.2 1.4`,
  recovered: "M2.5 8a5.5 5.5 0 1 0 1.8-4.1L2.5 5.5m0-3v3h3",
  dot: "M8 7a1 1 0 1 0 0 2 1 1 0 0 0 0-2z",
  check: "M3.5 8.5l3 3 6-7",
  whole:
    "M8 1.75l5.25 2v4c0 3.2-2.2 5.4-5.25 6.5C4.95 13.15 2.75 10.95 2.75 7.75v-4zM5.7 8l1.6 1.6 3-3.3",
  connected: "M8 7a1 1 0 1 0 0 2 1 1 0 0 0 0-2zM4.5 4.5a5 5 0 0 0 0 7m7-7a5 5 0 0 1 0 7",
  offline: "M3.5 5.5a5 5 0 0 0 1 6m7-7a5 5 0 0 1 1 6M2 2l12 12",
  search: "M7 2.5a4.5 4.5 0 1 0 0 9 4.5 4.5 0 0 0 0-9zm3.3 7.8l3.2 3.2",
  theme: `${RING}M8 2v12M8 5l4.5-1M8 8.5l6-1.5M8 12l5.5-1.5`,
  close: "M4 4l8 8m0-8l-8 8",
  link: "M6.5 9.5l3-3M7 4.5l1-1a3.2 3.2 0 0 1 4.5 4.5l-1 1M9 11.5l-1 1A3.2 3.2 0 0 1 3.5 8l1-1",
  copy: "M5.5 5.5h8v8h-8zM10.5 2.5h-8v8",
  down: "M8 3v10m-4-4l4 4 4-4",
  chevron: "M6 4l4 4-4 4",
  document: "M3.5 1.75h5.5l3.5 3.5v9h-9zM9 2v3.5h3.5",
  user: "M8 2.5a2.6 2.6 0 1 0 0 5.2 2.6 2.6 0 0 0 0-5.2zM3 13.5c.4-2.3 2.4-3.4 5-3.4s4.6 1.1 5 3.4",
  assistant:
    "M8 1.8c.5 3.6 2.6 5.7 6.2 6.2-3.6.5-5.7 2.6-6.2 6.2C7.5 10.6 5.4 8.5 1.8 8 5.4 7.5 7.5 5.4 8 1.8z",
  system: "M2.5 5h5m4 0h2M9.5 3v4M2.5 11h2m4 0h5M6.5 9v4",
  tool: "M3 4.5L6.5 8 3 11.5M8.5 12H13",
  leave: "M6 2.5H2.5v11H6M6.5 8h7m-3-3l3 3-3 3",
};
const PATHS = {
  ...SHAPES,
  connecting: SHAPES.running,
  reconnecting: SHAPES.recovered,
  open: SHAPES.running,
  succeeded: SHAPES.completed,
  delivered: SHAPES.completed,
  blocked: SHAPES.denied,
  cancelled: `${RING}M5.2 8h5.6`,
  pending: SHAPES.waiting,
  unfinished: SHAPES.stalled,
  cause: SHAPES.failed,
  problem: SHAPES.corrupt,
  fact: SHAPES.dot,
  instant: SHAPES.dot,
  legacy: SHAPES.document,
};

/** @param {IconName} name */
export function icon(name) {
  const attributes = { viewBox: "0 0 16 16", "aria-hidden": "true", "data-icon": name };
  return svg("svg.icon", attributes, svg("path", { d: PATHS[name] }));
}

/**
 * @param {IconName} name
 * @param {string} label
 * @param {() => void} onclick
 */
export function iconButton(name, label, onclick) {
  return el("button.plain", { "aria-label": label, title: label, onclick }, icon(name));
}

/**
 * A status in colour, shape and word.
 * @param {IconName} status
 */
export function statusBadge(status) {
  return el("span.badge", { "data-status": status }, icon(status), el("span", status));
}
