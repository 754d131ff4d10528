// The tab's one WebSocket. Each subscription keeps its cursor, so a new socket resumes exactly.

import { ApiError, get } from "./api.js";
import { holdClock } from "./clock.js";

const RETRY_MS = [250, 500, 1000, 2000, 4000];
const FAILURES_UNTIL_OFFLINE = 3;
const ANSWER_MS = 20_000;

/** Fires "change" when `state` does: connecting, connected, reconnecting or offline. */
export class Connection extends EventTarget {
  state = "connecting";
  lostAt = Date.now();
  /** Why the server turned a subscription away, if it did. */
  refusal = null;
  #socket = null;
  #subscriptions = new Map();
  #lastId = 0;
  #failures = 0;
  #retry = null;
  #deadline = null;
  #isClosed = false;

  constructor() {
    super();
    window.addEventListener("online", () => this.retryNow());
    this.#connect();
  }

  /**
   * `handlers` may have `events`, `ready`, `problem`, `reset` and `error`.
   * Returns the function that ends the subscription.
   */
  subscribe(wanted, handlers) {
    const id = String(++this.#lastId);
    this.#subscriptions.set(id, { wanted, handlers, cursor: undefined });
    this.#ask(id);
    return () => this.#subscriptions.delete(id) && this.#send({ type: "unsubscribe", id });
  }

  retryNow() {
    if (!this.#socket && !this.#isClosed) this.#connect();
  }

  close() {
    this.#isClosed = true;
    this.#subscriptions.clear();
    this.#abandonSocket();
  }

  #connect() {
    clearTimeout(this.#retry);
    const address = new URL("api/ws", document.baseURI);
    address.protocol = address.protocol.replace("http", "ws");
    this.#socket = Object.assign(new WebSocket(address), {
      onopen: () => {
        for (const id of this.#subscriptions.keys()) this.#ask(id);
      },
      onmessage: (message) => this.#receive(JSON.parse(message.data)),
      onclose: () => this.#lose(),
    });
    this.#expectAnswer();
  }

  #ask(id) {
    const { wanted, cursor } = this.#subscriptions.get(id);
    if (this.#send({ type: "subscribe", id, follow: true, ...wanted, cursor })) {
      this.#expectAnswer();
    }
  }

  #send(command) {
    const isOpen = this.#socket?.readyState === WebSocket.OPEN;
    if (isOpen) this.#socket.send(JSON.stringify(command));
    return isOpen;
  }

  // A socket whose network has gone does not close; it only stops answering.
  #expectAnswer() {
    this.#deadline ??= setTimeout(() => this.#lose(), ANSWER_MS);
  }

  #stopExpecting() {
    clearTimeout(this.#deadline);
    this.#deadline = null;
  }

  #receive(message) {
    this.#stopExpecting();
    if (message.code === "too_many_subscribers" || message.code === "store_unavailable") {
      this.refusal = `The server turned this page away: ${message.message}.`;
      this.#lose();
      return;
    }
    this.#failures = 0;
    this.refusal = null;
    this.#become("connected");
    const subscription = this.#subscriptions.get(message.id);
    if (!subscription) return;
    subscription.cursor = message.cursor ?? subscription.cursor;
    if (message.type !== "events") {
      subscription.handlers[message.type.replace("stream.", "")]?.(message);
    } else if (message.events.length) {
      subscription.handlers.events(message.events);
    }
  }

  #lose() {
    this.#abandonSocket();
    if (this.state === "connected") this.lostAt = Date.now();
    const wait = RETRY_MS[Math.min(this.#failures++, RETRY_MS.length - 1)];
    this.#become(this.#failures < FAILURES_UNTIL_OFFLINE ? "reconnecting" : "offline");
    this.#retry = setTimeout(() => this.retryNow(), wait * (0.75 + Math.random() / 2));
    // A browser hides why a handshake failed. Over HTTP, a 401 leads to the sign-in.
    get("api/runs", { limit: 1 }).catch((error) => {
      if (!(error instanceof ApiError)) throw error;
    });
  }

  #abandonSocket() {
    this.#stopExpecting();
    if (!this.#socket) return;
    Object.assign(this.#socket, { onopen: null, onmessage: null, onclose: null }).close();
    this.#socket = null;
  }

  #become(state) {
    if (state === this.state) return;
    this.state = state;
    holdClock(state !== "connected");
    this.dispatchEvent(new Event("change"));
  }
}
