// The way from a message to its call.

import { viewLink } from "../links.js";
import { el } from "../view/dom.js";
import { icon } from "../view/icons.js";

/**
 * @param {string} runId
 * @param {number} sequence
 * @param {string} words
 */
export function callLink(runId, sequence, words) {
  // So that the browser's Back button returns to this message.
  const onclick = () => history.replaceState(null, "", viewLink(runId, "conversation", sequence));
  const attributes = { href: viewLink(runId, "calls", sequence), title: "Show the call", onclick };
  return el("a.call-link", attributes, el("bdi", words), icon("chevron"));
}
