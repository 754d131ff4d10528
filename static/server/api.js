// HTTP requests. A path is written as in /openapi.json, which gives its parameters and its result
// their types. Every address is relative, so the page works under any prefix.
//
// A read ends with its signal, and then throws an AbortError. A write takes no signal: what the
// user asked for is carried out even if they leave the page.

import { isAbortError } from "../signals.js";
import { noteServerDate } from "./clock.js";

/** @import { Body, Params, Path, Result, Schemas } from "./types.js" */

/** Fires "unauthorized" when the server wants a sign-in. */
export const access = new EventTarget();

export class ApiError extends Error {
  /**
   * @param {number} status 0 when no answer came.
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }

  get isTransient() {
    return this.status === 0 || this.status === 429 || this.status >= 500;
  }
}

/**
 * @template {Path<"get">} P
 * @param {AbortSignal} signal
 * @param {P} path
 * @param {Params<"get", P>} params
 * @param {(key: string, value: unknown) => unknown} [reviver]
 * @returns {Promise<Result<P>>}
 */
export async function get(signal, path, params, reviver) {
  const response = await request(addressOf(path, params), { signal });
  const text = await response.text().catch(throwUnreachable);
  signal.throwIfAborted();
  return JSON.parse(text, reviver);
}

/**
 * @template {Path<"post">} P
 * @param {P} path
 * @param {Params<"post", P>} params
 * @param {Body<P>} body
 */
export async function post(path, params, body) {
  await request(addressOf(path, params), {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(body),
  });
}

/**
 * @template {Path<"delete">} P
 * @param {P} path
 * @param {Params<"delete", P>} params
 */
export async function remove(path, params) {
  await request(addressOf(path, params), { method: "DELETE" });
}

/**
 * The address of a GET, for a link or for `request`.
 * @template {Path<"get">} P
 * @param {P} path
 * @param {Params<"get", P>} params
 */
export function linkTo(path, params) {
  return addressOf(path, params);
}

/**
 * The response, if it is a success.
 * @param {string} address
 * @param {RequestInit} options
 */
export async function request(address, options) {
  const response = await fetch(address, options).catch(throwUnreachable);
  noteServerDate(response.headers.get("Date"));
  if (response.ok) return response;
  if (response.status === 401) access.dispatchEvent(new Event("unauthorized"));
  /** @type {Partial<Schemas["ErrorBody"]> | null} */
  const body = await response.json().catch(() => null); // a proxy's error is not JSON
  options.signal?.throwIfAborted();
  const message = body?.error?.message ?? `the server answered ${response.status}`;
  throw new ApiError(response.status, message);
}

/**
 * For `.catch`: turns an answer with this status into null.
 * @param {number} status
 */
export function nullIf(status) {
  return (/** @type {unknown} */ error) => {
    if (error instanceof ApiError && error.status === status) return null;
    throw error;
  };
}

/**
 * For `.catch`, on what reads from the network.
 * @param {unknown} error
 * @returns {never}
 */
export function throwUnreachable(error) {
  if (isAbortError(error)) throw error;
  throw new ApiError(0, "the server cannot be reached");
}

/**
 * Fills the path's `{name}` parts from `params`, and makes the rest its query.
 * @param {string} path
 * @param {object} params
 */
function addressOf(path, params) {
  let address = path.slice(1);
  const query = new URLSearchParams();
  for (const [name, value] of Object.entries(params)) {
    const text = String(value ?? ""); // a list is joined with commas
    const placeholder = `{${name}}`;
    if (path.includes(placeholder)) address = address.replace(placeholder, encodePart(name, text));
    else if (text) query.set(name, text);
  }
  return query.size ? `${address}?${query}` : address;
}

/**
 * @param {string} name
 * @param {string} text
 */
function encodePart(name, text) {
  // A document's path keeps its slashes, which some proxies refuse when they are encoded.
  if (name === "path") return text.split("/").map(encodeURIComponent).join("/");
  return encodeURIComponent(text);
}
