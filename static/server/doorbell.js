// Hearing that some run has changed, without taking in every event of a busy server.

const REST_MS = 400;
const RENEW_MS = 10_000;

/**
 * Listens to all runs until the first news, then rests. Listening again rings too, which covers
 * what happened in between, and its answer proves that a quiet connection is alive.
 */
export function watchActivity(connection, ring) {
  let unsubscribe = null;
  let timer = null;

  function listenIn(delay) {
    clearTimeout(timer);
    timer = setTimeout(listen, delay);
  }

  function hear() {
    unsubscribe();
    listenIn(REST_MS);
    ring();
  }

  function listen() {
    unsubscribe?.();
    const handlers = { ready: ring, events: hear, problem: hear, reset: hear };
    unsubscribe = connection.subscribe({ run_id: "*" }, handlers);
    listenIn(RENEW_MS);
  }

  listen();
}
