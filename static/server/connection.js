// The tab's one WebSocket. docs/streams.md describes its messages.
//
// - There is at most one socket. While there is none, a timer is running to open the next.
// - A subscription outlives sockets. It keeps its cursor, so a new socket resumes it exactly.
// - The state is "connected" only once the server has answered, not when the socket opens.

import { ChildScope, isAbortError, onAbort, Timer } from "../signals.js";
import { ApiError, get } from "./api.js";
import { freezeClock } from "./clock.js";

/** @import { Problem, RunEvent } from "./types.js" */

/** @typedef {"connecting" | "connected" | "reconnecting" | "offline"} State */
/** @typedef {{ run_id: string, tail?: number, event_type?: string[] }} StreamQuery */
/** @typedef {{ query: StreamQuery, handlers: Handlers, cursor?: string }} Subscription */

/**
 * @typedef {object} Handlers
 * @property {(events: RunEvent[]) => void} events Never called with none.
 * @property {() => void} ready
 * @property {(problem: Problem) => void} problem
 * @property {() => void} [reset]
 */

/**
 * @typedef {{ id: string, cursor?: string } & (
 *   | { type: "events", events: RunEvent[] }
 *   | ({ type: "stream.problem" } & Problem)
 *   | { type: "stream.ready" | "stream.reset" | "stream.end" }
 *   | { type: "error", code: string, message: string }
 * )} Message
 */

const BACKOFF_MS = [250, 500, 1000, 2000, 4000];
const FAILURES_UNTIL_OFFLINE = 3;
const ANSWER_TIMEOUT_MS = 20_000;
const TRANSIENT_ERRORS = ["too_many_subscribers", "store_unavailable"];

/** Fires "change" when `state` does. */
export class Connection extends EventTarget {
  /** @type {State} */
  state = "connecting";
  lostAt = Date.now();
  /**
   * Why the server turned a subscription away, if it did.
   * @type {string | null}
   */
  refusal = null;
  #signal;
  /** @type {WebSocket | null} */
  #socket = null;
  #socketScope;
  /** @type {Map<string, Subscription>} */
  #subscriptions = new Map();
  #lastId = 0;
  #failures = 0;
  #retryTimer;
  #answerTimer;

  /** @param {AbortSignal} signal */
  constructor(signal) {
    super();
    this.#signal = signal;
    this.#socketScope = new ChildScope(signal);
    this.#retryTimer = new Timer(signal, () => this.retryNow());
    this.#answerTimer = new Timer(signal, () => this.#reconnectLater());
    window.addEventListener("online", () => this.retryNow(), { signal });
    this.#connect();
  }

  /**
   * @param {AbortSignal} signal
   * @param {StreamQuery} query
   * @param {Handlers} handlers
   */
  subscribe(signal, query, handlers) {
    if (signal.aborted) return;
    this.#lastId += 1;
    const id = String(this.#lastId);
    const subscription = { query, handlers };
    this.#subscriptions.set(id, subscription);
    this.#sendSubscribe(id, subscription);
    onAbort(signal, () => {
      this.#subscriptions.delete(id);
      this.#send({ type: "unsubscribe", id });
    });
  }

  retryNow() {
    if (!this.#socket && !this.#signal.aborted) this.#connect();
  }

  #connect() {
    this.#retryTimer.stop();
    const address = new URL("api/ws", document.baseURI);
    address.protocol = address.protocol.replace("http", "ws");
    const signal = this.#socketScope.restart();
    const socket = new WebSocket(address);
    socket.addEventListener("open", () => this.#resubscribe(), { signal });
    socket.addEventListener("message", ({ data }) => this.#receive(JSON.parse(data)), { signal });
    socket.addEventListener("close", () => this.#reconnectLater(), { signal });
    this.#socket = socket;
    onAbort(signal, () => {
      this.#socket = null;
      this.#answerTimer.stop();
      socket.close();
    });
    this.#expectAnswer();
  }

  #resubscribe() {
    for (const [id, subscription] of this.#subscriptions) this.#sendSubscribe(id, subscription);
  }

  /**
   * @param {string} id
   * @param {Subscription} subscription
   */
  #sendSubscribe(id, { query, cursor }) {
    const isSent = this.#send({ type: "subscribe", id, follow: true, ...query, cursor });
    if (isSent) this.#expectAnswer();
  }

  /** @param {object} command */
  #send(command) {
    if (this.#socket?.readyState !== WebSocket.OPEN) return false;
    this.#socket.send(JSON.stringify(command));
    return true;
  }

  // A socket whose network has gone does not close; it only stops answering.
  #expectAnswer() {
    if (!this.#answerTimer.isRunning) this.#answerTimer.start(ANSWER_TIMEOUT_MS);
  }

  /** @param {Message} message */
  #receive(message) {
    this.#answerTimer.stop();
    if (message.type === "error" && TRANSIENT_ERRORS.includes(message.code)) {
      this.refusal = `The server turned this page away: ${message.message}.`;
      this.#reconnectLater();
      return;
    }
    this.#failures = 0;
    this.refusal = null;
    this.#setState("connected");
    const subscription = this.#subscriptions.get(message.id);
    if (!subscription) return;
    subscription.cursor = message.cursor ?? subscription.cursor;
    dispatch(message, subscription.handlers);
  }

  #reconnectLater() {
    this.#socketScope.abort();
    if (this.state === "connected") this.lostAt = Date.now();
    const backoff = BACKOFF_MS[Math.min(this.#failures, BACKOFF_MS.length - 1)];
    const jitter = 0.75 + Math.random() / 2;
    this.#failures += 1;
    this.#setState(this.#failures < FAILURES_UNTIL_OFFLINE ? "reconnecting" : "offline");
    this.#retryTimer.start(backoff * jitter);
    this.#checkAccess();
  }

  // A browser hides why a handshake failed. Over HTTP, a 401 leads to the sign-in.
  async #checkAccess() {
    try {
      await get(this.#signal, "/api/runs", { limit: 1 });
    } catch (error) {
      if (!(error instanceof ApiError || isAbortError(error))) throw error;
    }
  }

  /** @param {State} state */
  #setState(state) {
    if (state === this.state) return;
    this.state = state;
    freezeClock(state !== "connected");
    this.dispatchEvent(new Event("change"));
  }
}

/**
 * @param {Message} message
 * @param {Handlers} handlers
 */
function dispatch(message, handlers) {
  switch (message.type) {
    case "events":
      if (message.events.length) handlers.events(message.events); // a heartbeat has none
      break;
    case "stream.ready":
      handlers.ready();
      break;
    case "stream.problem":
      handlers.problem(message);
      break;
    case "stream.reset":
      handlers.reset?.();
      break;
  }
}
