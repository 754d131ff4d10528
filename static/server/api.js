// HTTP requests. Every address is relative, so the page works under any prefix.

import { noteServerDate } from "./clock.js";

/** Fires "refused" when the server wants a sign-in. */
export const access = new EventTarget();

export class ApiError extends Error {
  /** `status` is 0 when no answer came. */
  constructor(status, message) {
    super(message);
    this.status = status;
  }

  get mayPass() {
    return this.status === 0 || this.status === 429 || this.status >= 500;
  }
}

export function runPath(runId, ...parts) {
  return ["api/runs", ...[runId, ...parts].map(encodeURIComponent)].join("/");
}

export async function request(path, options) {
  const response = await fetch(path, options).catch(unreachable);
  noteServerDate(response.headers.get("Date"));
  if (response.ok) return response;
  if (response.status === 401) access.dispatchEvent(new Event("refused"));
  const body = await response.json().catch(() => null); // a proxy's error is not JSON
  const message = body?.error?.message ?? `the server answered ${response.status}`;
  throw new ApiError(response.status, message);
}

export async function get(path, parameters = {}, reviver = undefined) {
  const given = Object.entries(parameters).filter(([, value]) => value != null && value !== "");
  const response = await request(given.length ? `${path}?${new URLSearchParams(given)}` : path);
  return JSON.parse(await response.text().catch(unreachable), reviver);
}

export function post(path, body = {}) {
  const headers = { "Content-Type": "application/json" };
  return request(path, { method: "POST", headers, body: JSON.stringify(body) });
}

/** For `.catch`: turns the answers with one of these statuses into null. */
export function nullIf(...statuses) {
  return (error) => {
    if (!statuses.includes(error.status)) throw error;
    return null;
  };
}

export function unreachable() {
  throw new ApiError(0, "the server cannot be reached");
}
