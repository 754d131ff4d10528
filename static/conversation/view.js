// The Conversation tab: the messages near the view, and below them the answers being written.

import { activity } from "../runs/row.js";
import { isLive } from "../server/clock.js";
import { onAbort } from "../signals.js";
import { el, setText, update } from "../view/dom.js";
import { formatCount, sentence } from "../view/format.js";
import { icon } from "../view/icons.js";
import { unansweredCalls } from "./endings.js";
import { MessageView } from "./message.js";
import { Scroller } from "./scroller.js";
import { Transcript } from "./transcript.js";

/** @import { Run, RunEvent } from "../server/types.js" */
/** @import { Range } from "./transcript.js" */
/** @import { Message } from "./types.js" */

const MARGIN = 25; // messages drawn on each side of those in view
const FIRST_DRAWS_A_FRAME = 6;
const WIDEST_SELECTION = 500; // messages that stay drawn because the reader has selected in them

export class ConversationView {
  #signal;
  #run;
  #transcript;
  #scroller;
  /** @type {Range} */
  #range = { start: 0, end: 0 };
  /**
   * By index. The answers being written count on from the last message.
   * @type {Map<number, MessageView>}
   */
  #views = new Map();
  /**
   * The views of the answers being written, by their call. Each goes on as its message's view.
   * @type {Map<string | undefined, MessageView>}
   */
  #writers = new Map();
  /** @type {{ index: number, isMarked: boolean } | null} */
  #target = null;
  #seenMessages = 0;
  #frameId = 0;
  #foot = el("footer");
  #backLabel = el("span");
  #back = el(
    "button.primary.back",
    { hidden: true, onclick: () => this.#follow() },
    icon("down"),
    this.#backLabel,
  );

  /**
   * @param {AbortSignal} signal
   * @param {Run} run
   */
  constructor(signal, run) {
    this.#signal = signal;
    this.#run = run;
    this.#transcript = new Transcript(signal, run.run_id, () => this.#redraw());
    this.#scroller = new Scroller(signal, () => this.#redraw());
    const list = this.#scroller.element;
    Object.assign(list, { role: "feed", tabIndex: 0, ariaLabel: "Conversation" });
    list.addEventListener("keydown", (event) => this.#press(event));
    this.element = el("div.conversation", list, this.#back);
    document.addEventListener("selectionchange", () => this.#redraw(), { signal });
    onAbort(signal, () => cancelAnimationFrame(this.#frameId));
  }

  /** @param {Run} run */
  setRun(run) {
    this.#run = run;
    this.#redraw();
  }

  /** @param {RunEvent[]} events */
  append(events) {
    this.#transcript.append(events);
  }

  /** @param {number | null} sequence */
  select(sequence) {
    this.element.querySelector("[aria-current]")?.removeAttribute("aria-current");
    if (sequence) this.#transcript.locate(sequence, (index) => this.#goTo(index, true));
  }

  focus() {
    this.#scroller.element.focus({ preventScroll: true });
  }

  /**
   * @param {number} index
   * @param {boolean} isMarked
   */
  #goTo(index, isMarked) {
    this.#target = { index, isMarked };
    this.#redraw();
  }

  #follow() {
    this.#target = null;
    this.#scroller.follow();
    this.focus();
  }

  #redraw() {
    if (this.#frameId || this.#signal.aborted) return;
    this.#frameId = requestAnimationFrame(() => {
      this.#frameId = 0;
      this.#draw();
    });
  }

  #draw() {
    const { total, isLoaded } = this.#transcript;
    const inView = this.#wantedInView();
    this.#range = this.#rangeAround(inView);
    this.#transcript.keep(this.#range);
    this.#placeViews();
    this.#fillViews(inView.start);
    const unanswered = unansweredCalls(this.#run.run_id, this.#transcript.unansweredBefore(total));
    update(this.#foot, el("div.unanswered", unanswered), el("p.run-state", this.#state()));
    const items = new Map([...this.#views].map(([index, view]) => [index, view.element]));
    this.#scroller.draw(items, this.#range, total, this.#foot);
    this.#scroller.element.ariaBusy = String(!isLoaded);
    this.#revealTarget();
    this.#drawBack();
  }

  /** @returns {Range} */
  #wantedInView() {
    const { total } = this.#transcript;
    if (this.#target) return { start: this.#target.index, end: this.#target.index + 1 };
    if (this.#scroller.isFollowing) return { start: total, end: total };
    return this.#scroller.inView();
  }

  /**
   * It moves only when the view nears one of its ends, so that scrolling asks for whole pages.
   * @param {Range} inView
   */
  #rangeAround(inView) {
    const { total } = this.#transcript;
    /** @param {number} index */
    const clamp = (index) => Math.max(0, Math.min(total, index));
    let { start, end } = this.#range;
    const isNearStart = start > clamp(inView.start - MARGIN);
    const isNearEnd = end < clamp(inView.end + MARGIN);
    if (!isNearStart && !isNearEnd) return this.#range;
    start = clamp(inView.start - 2 * MARGIN);
    end = clamp(inView.end + 2 * MARGIN);
    const selected = this.#scroller.selected();
    const wider = {
      start: Math.min(start, ...selected),
      end: clamp(Math.max(end, ...selected.map((index) => index + 1))),
    };
    return wider.end - wider.start <= WIDEST_SELECTION ? wider : { start, end };
  }

  #placeViews() {
    const { total, writing } = this.#transcript;
    const formerWriters = new Set(this.#writers.values());
    /** @type {Map<number, MessageView>} */
    const views = new Map();
    for (let index = this.#range.start; index < this.#range.end; index++) {
      const message = this.#transcript.at(index);
      const callId = message?.status ? message.call?.event_id : undefined;
      let view = this.#views.get(index);
      if (!view || formerWriters.has(view)) view = this.#writers.get(callId);
      if (view) this.#writers.delete(callId);
      views.set(index, view ?? new MessageView(this.#run.run_id));
    }
    const writers = new Map();
    for (const [place, { call }] of writing.entries()) {
      const view = this.#writers.get(call?.event_id) ?? new MessageView(this.#run.run_id);
      writers.set(call?.event_id, view);
      views.set(total + place, view);
    }
    this.#views = views;
    this.#writers = writers;
  }

  /**
   * A few new ones a frame, the nearest first, so that no frame takes long.
   * @param {number} centre
   */
  #fillViews(centre) {
    const { total, writing } = this.#transcript;
    const views = [...this.#views].sort(([a], [b]) => Math.abs(a - centre) - Math.abs(b - centre));
    let firstDraws = 0;
    for (const [index, view] of views) {
      const message = this.#transcript.at(index) ?? writing[index - total];
      if (!message) continue;
      view.element.hidden = this.#isDrawnWithItsCall(message);
      if (view.element.hidden) continue;
      if (view.isEmpty) firstDraws += 1;
      if (view.isEmpty && firstDraws > FIRST_DRAWS_A_FRAME) continue;
      const results = message.tools.map((tool) => this.#transcript.at(tool.result_index)?.parts[0]);
      view.show(message, results, openStateIn(this.#run));
      if (index < total) view.showUnanswered(this.#transcript.unansweredBefore(index));
      view.element.ariaPosInSet = String(index + 1);
      view.element.ariaSetSize = String(total + writing.length);
    }
    if (firstDraws > FIRST_DRAWS_A_FRAME) this.#redraw();
  }

  /** @param {Message} message */
  #isDrawnWithItsCall({ role, tools, index }) {
    if (index === null || this.#transcript.unansweredBefore(index).length) return false;
    return role === "tool" && this.#views.has(tools[0]?.call_index ?? -1);
  }

  #revealTarget() {
    if (!this.#target) return;
    const { index, isMarked } = this.#target;
    const message = this.#transcript.at(index);
    const isResult = message && this.#isDrawnWithItsCall(message);
    const view = this.#views.get(isResult ? (message.tools[0].call_index ?? index) : index);
    if (view) this.#scroller.reveal(view.element);
    if (view && isMarked) view.element.ariaCurrent = "true";
    // Until its neighbours are drawn, there may be too little below it to bring it to the top.
    if (!this.#frameId && !view?.isEmpty) this.#target = null;
  }

  #state() {
    const { error, isLoaded, writing } = this.#transcript;
    const { status } = this.#run;
    if (error && !error.isTransient) return sentence(error.message);
    if (!isLoaded) return "Reading the run…";
    if (status === "running" && writing.length) return null;
    const words = isLive(this.#run) ? activity(this.#run) : `Run ${status}`;
    return el("span", { "data-status": status }, icon(status), el("bdi", words));
  }

  #drawBack() {
    const { total } = this.#transcript;
    const { isAtEnd } = this.#scroller;
    if (isAtEnd || this.#target) this.#seenMessages = total;
    const unseen = total - this.#seenMessages;
    this.#back.hidden = isAtEnd;
    setText(this.#backLabel, unseen ? formatCount(unseen, "new message") : "Back to newest");
  }

  /** @param {KeyboardEvent} event */
  #press(event) {
    if (event.ctrlKey || event.metaKey || event.altKey || event.shiftKey) return;
    if (event.key === "End") this.#follow();
    else if (event.key === "Home") this.#goToStart();
    else if (event.key === "j") this.#step(1);
    else if (event.key === "k") this.#step(-1);
    else return;
    event.preventDefault();
  }

  #goToStart() {
    this.#goTo(0, false);
    this.focus();
  }

  /**
   * Moves the focus to the next or the previous message. Tab then reaches its links and folds.
   * @param {1 | -1} direction
   */
  #step(direction) {
    const shown = [...this.#views].filter(([, { element }]) => !element.hidden);
    const focused = shown.findIndex(([, { element }]) => element.contains(document.activeElement));
    const { start } = this.#scroller.inView();
    const next = focused < 0 ? shown.find(([index]) => index >= start) : shown[focused + direction];
    if (!next) return;
    const { element } = next[1];
    element.focus({ preventScroll: true });
    this.#scroller.reveal(element);
  }
}

/** @param {Run} run */
function openStateIn(run) {
  if (run.status === "waiting") return "waiting";
  return isLive(run) ? "open" : "unfinished";
}
