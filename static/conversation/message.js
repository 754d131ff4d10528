// One message. It is drawn in place as it changes, so a selection and an opened fold stay.

import { arrange, el, setText, update } from "../view/dom.js";
import { formatCount, formatDuration, formatShort } from "../view/format.js";
import { icon } from "../view/icons.js";
import { callLink } from "./call-link.js";
import { answerEnding, unansweredCalls } from "./endings.js";
import { DATA, LongText, SPEECH } from "./long-text.js";
import { asText, ToolCard } from "./tool-card.js";

/** @import { IconName } from "../view/icons.js" */
/** @import { AnyMessage, OpenState, Part, Unanswered } from "./types.js" */

/** @typedef {(Part | undefined)[]} Results One for each of a message's `tools`. */

const DEEPEST_INDENT = 4;
const PREVIEW_CHARACTERS = 160;
/** @type {Record<string, [shape: IconName, name: string]>} */
const ROLES = {
  system: ["system", "System"],
  user: ["user", "User"],
  assistant: ["assistant", "Assistant"],
  tool: ["tool", "Tool"],
};

export class MessageView {
  element = el("article.message", { tabindex: -1 });
  #runId;
  #unanswered = el("div.unanswered");
  #header = el("header");
  #body = el("div.parts");
  #ending = el("p.ending");
  /**
   * By a part's type and its number among those of that type: an answer's final parts need not be
   * in the places of those that were streamed.
   * @type {Map<string, LongText | Fold | ToolCard>}
   */
  #views = new Map();
  /** @type {unknown[]} */
  #drawnFrom = [];

  /** @param {string} runId */
  constructor(runId) {
    this.#runId = runId;
  }

  get isEmpty() {
    return !this.#drawnFrom.length;
  }

  /**
   * @param {AnyMessage} message
   * @param {Results} [results]
   * @param {OpenState} [openState]
   */
  show(message, results = [], openState = "open") {
    const inputs = [message, openState, ...results];
    if (inputs.every((input, place) => input === this.#drawnFrom[place])) return this;
    if (this.isEmpty) this.element.append(this.#unanswered, this.#header, this.#body, this.#ending);
    this.#drawnFrom = inputs;
    const depth = Math.min(message.agent?.depth ?? 0, DEEPEST_INDENT);
    this.element.dataset.role = message.role;
    this.element.dataset.status = message.status ?? "";
    this.element.classList.toggle("nested", depth > 0);
    this.element.style.setProperty("--depth", String(depth));
    update(this.#header, this.#heading(message));
    this.#drawParts(message, results, openState);
    update(this.#ending, answerEnding(message));
    return this;
  }

  /** @param {Unanswered[]} calls Those that came just before this message. */
  showUnanswered(calls) {
    if (calls.length) update(this.#unanswered, unansweredCalls(this.#runId, calls));
  }

  /** @param {AnyMessage} message */
  #heading(message) {
    const [shape, name] = Object.hasOwn(ROLES, message.role) ? ROLES[message.role] : ROLES.user;
    const sequence = message.call?.sequence ?? message.sequence;
    return [
      el("span.avatar", icon(shape)),
      el("strong", name),
      message.agent && el("bdi.kind", { "data-kind": "agent" }, message.agent.name ?? "agent"),
      message.status === "writing" && el("span.writing", "writing"),
      sequence && callLink(this.#runId, sequence, callWords(message)),
    ];
  }

  /**
   * @param {AnyMessage} message
   * @param {Results} results
   * @param {OpenState} openState
   */
  #drawParts({ role, parts, tools = [], status }, results, openState) {
    /** @type {Map<string, number>} */
    const counts = new Map();
    let toolNumber = 0;
    const elements = parts.map((part, place) => {
      const number = counts.get(part.type) ?? 0;
      counts.set(part.type, number + 1);
      const key = `${part.type} ${number}`;
      const view = this.#views.get(key) ?? this.#makeView(role, part);
      this.#views.set(key, view);
      if (view instanceof ToolCard) {
        const result = part.type === "tool_call" ? results[toolNumber] : part;
        view.show(part, tools[toolNumber], result, openState);
        toolNumber += 1;
      } else {
        view.show(textOf(part), status === "writing" && place === parts.length - 1);
      }
      return view.element;
    });
    arrange(this.#body, elements);
  }

  /**
   * @param {string} role
   * @param {Part} part
   */
  #makeView(role, part) {
    if (part.type === "tool_call" || part.type === "tool_call_response") {
      return new ToolCard(this.#runId, part);
    }
    if (part.type === "reasoning") return new Fold("Reasoning");
    if (part.type === "text") {
      return role === "system" ? new Fold("System prompt") : new LongText(SPEECH);
    }
    const attachment = new LongText(DATA);
    attachment.element.classList.add("attachment");
    return attachment;
  }
}

/** A text that is drawn once it is opened. Until then one line shows its start, or its growth. */
class Fold {
  #text = new LongText(SPEECH);
  #preview = el("bdi.summary");
  #content = "";
  #isGrowing = false;

  /** @param {string} label */
  constructor(label) {
    const summary = el("summary", icon("chevron"), el("span", label), this.#preview);
    const ontoggle = () => this.show(this.#content, this.#isGrowing);
    this.element = el("details.folded", { ontoggle }, summary, this.#text.element);
  }

  /**
   * @param {string} content
   * @param {boolean} isGrowing
   */
  show(content, isGrowing) {
    this.#content = content;
    this.#isGrowing = isGrowing;
    const size = formatCount(content.length, "character");
    setText(this.#preview, isGrowing ? `${size}…` : content.slice(0, PREVIEW_CHARACTERS));
    if (this.element.open) this.#text.show(content, isGrowing);
  }
}

/**
 * An image or a file is named, and never fetched.
 * @param {Part} part
 */
function textOf(part) {
  if (part.type === "text" || part.type === "reasoning") return asText(part.content);
  const size = typeof part.size === "number" && formatCount(part.size, "byte");
  const content = part.content != null && asText(part.content);
  const facts = [part.type, part.name, part.mime_type, size, part.url, content];
  return facts.filter(Boolean).join(" · ");
}

/** @param {AnyMessage} message */
function callWords({ status, call }) {
  if (!status || !call) return "call";
  const facts = [
    call.model,
    call.duration_ms != null && formatDuration(call.duration_ms),
    call.output_tokens != null && `${formatShort(call.output_tokens)} out`,
  ];
  return facts.filter(Boolean).join(" · ") || "call";
}
