// What a server with no runs shows: the ways to a first event.

import { isSignedIn } from "../pages/sign-in.js";
import { copyButton } from "../view/copy.js";
import { el } from "../view/dom.js";
import { icon } from "../view/icons.js";

/** @param {AbortSignal} signal */
export function emptyState(signal) {
  const curl = [
    `curl ${new URL("api/runs/hello/events", document.baseURI)}`,
    isSignedIn() && '-H "Authorization: Bearer $RUNLENS_TOKEN"',
    "-H 'Content-Type: application/json'",
    `-d '{"event_type": "run.started"}'`,
  ];
  return el(
    "div.welcome",
    el("h2", "No runs yet"),
    el("p.muted", icon("running"), "A run appears here with its first event."),
    snippet(signal, "Add two lines to your agent", "import runlens_stream\nrunlens_stream.watch()"),
    snippet(signal, "Or send an event from anywhere", curl.filter(Boolean).join(" \\\n  ")),
  );
}

/**
 * @param {AbortSignal} signal
 * @param {string} title
 * @param {string} code
 */
function snippet(signal, title, code) {
  const copy = copyButton(signal, "copy", "Copy", () => code);
  return el("section.card", el("header", el("h3", title), copy), el("pre", code));
}
