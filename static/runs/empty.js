// What a server with no runs shows: the ways to a first event.

import { isSignedIn } from "../pages/sign-in.js";
import { copyButton } from "../view/copy.js";
import { el } from "../view/dom.js";
import { icon } from "../view/icons.js";

export function emptyState() {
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
    snippet("Add two lines to your agent", "import runlens_stream\nrunlens_stream.watch()"),
    snippet("Or send an event from anywhere", curl.filter(Boolean).join(" \\\n  ")),
  );
}

function snippet(title, code) {
  const copy = copyButton("copy", "Copy", () => code);
  return el("section.card", el("header", el("h3", title), copy), el("pre", code));
}
