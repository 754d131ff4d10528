// A model call's prompt and answer, for the event panel.

import { get, nullIf } from "../server/api.js";
import { isDelta } from "../server/deltas.js";
import { Refresher } from "../server/refresher.js";
import { arrange, el, setText } from "../view/dom.js";
import { formatCount } from "../view/format.js";
import { keepDigits } from "../view/json.js";
import { MessageView } from "./message.js";
import { Transcript } from "./transcript.js";

/** @import { RunEvent, Span } from "../server/types.js" */
/** @import { Results } from "./message.js" */
/** @import { AnyMessage } from "./types.js" */

const LATEST_MESSAGES = 4;
const EARLIER_MESSAGES = 20;
const PATH = "/api/runs/{run_id}/conversation/call";

export class Exchange {
  element = el("section.exchange", { hidden: true });
  #runId;
  #span;
  /**
   * Where an open call's answer comes from.
   * @type {Transcript | null}
   */
  #transcript = null;
  /** The index of the first message of the prompt that is drawn. */
  #offset = 0;
  #total = 0;
  #prompt = el("div");
  #earlier = el("button.more", { hidden: true, onclick: () => this.#earlierRefresher.request() });
  #missing = el("p.muted");
  #answer = el("div");
  /** @type {MessageView[]} */
  #answerViews = [];
  #refresher;
  #earlierRefresher;

  /**
   * @param {AbortSignal} signal
   * @param {string} runId
   * @param {Span} span
   */
  constructor(signal, runId, span) {
    this.#runId = runId;
    this.#span = span;
    this.element.append(
      el("div.sent", el("h3", "Prompt"), this.#missing, this.#earlier, this.#prompt),
      el("div.answered", el("h3", "Answer"), this.#answer),
    );
    this.#refresher = new Refresher(signal, () => this.#load(signal));
    this.#earlierRefresher = new Refresher(signal, () => this.#loadEarlier(signal));
    this.#refresher.request();
    if (span.status === "open") {
      this.#transcript = new Transcript(signal, runId, () => this.#drawWriting());
    }
  }

  /** @param {Span} span The same call, later. */
  setSpan(span) {
    if (span.status !== this.#span.status) this.#refresher.request();
    if (span.status !== "open") this.#transcript = null;
    this.#span = span;
  }

  /** @param {RunEvent[]} events */
  append(events) {
    this.#transcript?.append(events);
    // A prompt may be stored late, or in several events.
    const own = events.filter((event) => event.parent_event_id === this.#span.span_id);
    if (!own.every(isDelta)) this.#refresher.request();
  }

  get #call() {
    return { run_id: this.#runId, sequence: this.#span.start_sequence };
  }

  /** @param {AbortSignal} signal */
  async #load(signal) {
    const params = { ...this.#call, tail: true, limit: LATEST_MESSAGES };
    const page = await get(signal, PATH, params, keepDigits).catch(nullIf(404));
    if (!page) return;
    if (page.total !== this.#total) {
      this.#total = page.total;
      this.#prompt.replaceChildren();
      this.#prepend(page.prompt, page.offset);
    }
    this.#noteMissing(page.missing);
    if (page.response.length) this.#drawAnswer(page.response);
  }

  /** @param {AbortSignal} signal */
  async #loadEarlier(signal) {
    const offset = Math.max(0, this.#offset - EARLIER_MESSAGES);
    /** @type {AnyMessage[]} */
    const messages = [];
    // Large messages make a page end early.
    for (let from = offset; from < this.#offset; ) {
      const params = { ...this.#call, offset: from, limit: this.#offset - from };
      const page = await get(signal, PATH, params, keepDigits);
      messages.push(...page.prompt);
      this.#noteMissing(page.missing);
      from = page.next_offset;
    }
    this.#prepend(messages, offset);
  }

  /**
   * @param {AnyMessage[]} messages
   * @param {number} offset
   */
  #prepend(messages, offset) {
    const views = withResultsInPlace(messages).map(({ message, results }) => {
      return new MessageView(this.#runId).show(message, results);
    });
    this.#prompt.prepend(...views.map((view) => view.element));
    this.#offset = offset;
    this.#earlier.hidden = !offset;
    setText(this.#earlier, `${formatCount(offset, "earlier message")}…`);
    if (messages.length) this.element.hidden = false;
  }

  /** @param {number} count */
  #noteMissing(count) {
    if (count) setText(this.#missing, "Some of its messages are not in the log.");
  }

  #drawWriting() {
    const answer = this.#transcript?.writing.find(({ call }) => {
      return call?.event_id === this.#span.span_id;
    });
    if (!answer?.parts.length) return;
    this.#drawAnswer([{ role: answer.role, parts: answer.parts, status: answer.status }]);
  }

  /** @param {AnyMessage[]} messages */
  #drawAnswer(messages) {
    this.#answerViews = messages.map((message, place) => {
      return (this.#answerViews[place] ?? new MessageView(this.#runId)).show(message);
    });
    arrange(
      this.#answer,
      this.#answerViews.map((view) => view.element),
    );
    this.element.hidden = false;
  }
}

/**
 * Moves each tool's result to the message that asked for it, if that is among these.
 * @param {AnyMessage[]} messages
 */
function withResultsInPlace(messages) {
  /** @type {{ message: AnyMessage, results: Results }[]} */
  const shown = [];
  for (const message of messages) {
    const [part] = message.parts;
    const asker = message.role === "tool" && shown.findLast((s) => s.message.role !== "tool");
    if (asker && part?.id) {
      const calls = asker.message.parts.filter(({ type }) => type === "tool_call");
      const place = calls.findIndex(({ id }, index) => id === part.id && !asker.results[index]);
      if (place >= 0) {
        asker.results[place] = part;
        continue;
      }
    }
    shown.push({ message, results: [] });
  }
  return shown;
}
