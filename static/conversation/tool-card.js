// One use of a tool: its arguments, and its result, time and failure as they become known.

import { isFailure } from "../failures.js";
import { el, update } from "../view/dom.js";
import { formatDuration } from "../view/format.js";
import { icon } from "../view/icons.js";
import { jsonText } from "../view/json.js";
import { callLink } from "./call-link.js";
import { DATA, LongText } from "./long-text.js";

/** @import { IconName } from "../view/icons.js" */
/** @import { OpenState, Part, ToolUse } from "./types.js" */

const LISTED_ARGUMENTS = 12;
const ONE_LINE_CHARACTERS = 160;
/** @type {Record<string, [shape: IconName, word: string]>} */
const STATES = {
  asked: ["tool", "asked for"],
  open: ["open", "running"],
  succeeded: ["succeeded", ""],
  answered: ["tool", ""],
  failed: ["failed", "failed"],
  denied: ["denied", "denied"],
  blocked: ["blocked", "blocked"],
  cancelled: ["cancelled", "cancelled"],
  waiting: ["waiting", "waiting"],
  unfinished: ["unfinished", "no end"],
};

export class ToolCard {
  #runId;
  #header = el("header");
  #error = el("p.failure", { dir: "auto" });
  #result = new LongText(DATA);
  #outcome = el("div.outcome", { hidden: true }, el("span.key", "result"), this.#result.element);

  /**
   * @param {string} runId
   * @param {Part} part A call or, where that is out of sight, its result.
   */
  constructor(runId, part) {
    this.#runId = runId;
    const given = part.type === "tool_call" && argumentsView(part.arguments);
    const parts = [this.#header, given, this.#error, this.#outcome];
    this.element = el("section.tool-card", { "data-kind": "tool" }, parts);
  }

  /**
   * @param {Part} part
   * @param {ToolUse | undefined} use
   * @param {Part | undefined} result
   * @param {OpenState} openState
   */
  show(part, use, result, openState) {
    let status = /** @type {string} */ (use?.status ?? "answered");
    if (status === "open") status = openState;
    const [shape, word] = STATES[status] ?? STATES.answered;
    this.element.dataset.status = status;
    this.element.toggleAttribute("data-wrong", isFailure(status));
    const took = use?.duration_ms != null && formatDuration(use.duration_ms);
    update(
      this.#header,
      icon(shape),
      el("bdi.name", use?.name ?? part.name ?? part.id ?? "tool"),
      el("span.word", word),
      use?.sequence && callLink(this.#runId, use.sequence, took || "call"),
    );
    const error = isFailure(status) && use?.error;
    update(this.#error, error);
    this.#outcome.hidden = !result || result.response === error; // a model is often sent the error
    if (result) this.#result.show(asText(result.response));
  }
}

/** @param {unknown} given */
function argumentsView(given) {
  if (given == null) return null;
  const isRecord = Object.getPrototypeOf(given) === Object.prototype;
  const isListed = isRecord && Object.keys(given).length <= LISTED_ARGUMENTS;
  const entries = isListed ? Object.entries(given) : [["arguments", given]];
  if (!entries.length) return null;
  const rows = entries.map(([name, value]) => [
    el("dt.key", String(name)),
    el("dd", new LongText(DATA).show(asText(value)).element),
  ]);
  return el("dl", rows);
}

/** @param {unknown} value */
export function asText(value) {
  if (typeof value === "string") return value;
  const lines = jsonText(value ?? null);
  return lines.length > ONE_LINE_CHARACTERS ? lines : lines.replace(/\n */g, " ");
}
