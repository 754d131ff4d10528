// The views of a run: which it has, and which it opens on.

import { el } from "../view/dom.js";

/** @import { Run } from "../server/types.js" */
/** @typedef {keyof typeof VIEWS} View */

export const VIEWS = {
  conversation: "Conversation",
  calls: "Calls",
  events: "Events",
  documents: "Documents",
};
// Calls need the server to read the whole run first. The last events need no waiting.
const OPENS_ON_EVENTS = 10_000;

/**
 * @param {Run} run
 * @returns {View[]}
 */
export function viewsOf(run) {
  if (run.first_problem) return ["events"];
  if (run.legacy) return ["events", "documents"];
  return ["conversation", "calls", "events", "documents"];
}

/**
 * @param {Run} run
 * @returns {View}
 */
export function firstView(run) {
  if (run.has_content) return "conversation";
  return run.event_count - run.delta_count > OPENS_ON_EVENTS ? "events" : "calls";
}

/**
 * Whether the view would show more with content captured.
 * @param {Run} run
 * @param {View} view
 */
export function missesContent({ has_content, llm_calls }, view) {
  if (has_content) return false;
  return view === "conversation" || (view === "calls" && llm_calls > 0);
}

export function captureHint() {
  return el(
    "p.hint",
    "No messages were recorded. To see them, use ",
    el("code", "watch(capture_content=True)"),
    " or ",
    el("code", "serve --capture-content"),
    ".",
  );
}
