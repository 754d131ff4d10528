// Learning that some run has changed, without taking in every event of a busy server.

import { ChildScope, Timer } from "../signals.js";
import { WITHOUT_DELTAS } from "./deltas.js";

/** @import { Connection } from "./connection.js" */

const PAUSE_MS = 400;
const RESUBSCRIBE_MS = 10_000;

/**
 * Subscribes to all runs until the first change, then pauses. Subscribing again also calls
 * `onActivity`, which covers the pause, and its answer proves that a quiet connection is alive.
 * @param {AbortSignal} signal
 * @param {Connection} connection
 * @param {() => void} onActivity
 */
export function watchActivity(signal, connection, onActivity) {
  const subscriptionScope = new ChildScope(signal);
  const timer = new Timer(signal, subscribe);

  function onChange() {
    subscriptionScope.abort();
    timer.start(PAUSE_MS);
    onActivity();
  }

  function subscribe() {
    const handlers = { ready: onActivity, events: onChange, problem: onChange, reset: onChange };
    const query = { run_id: "*", event_type: [WITHOUT_DELTAS] };
    connection.subscribe(subscriptionScope.restart(), query, handlers);
    timer.start(RESUBSCRIBE_MS);
  }

  subscribe();
}
