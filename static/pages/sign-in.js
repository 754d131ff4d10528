// Signing in and out. The cookie is HttpOnly, so the page keeps a note that it has one.

import { ApiError, post, remove } from "../server/api.js";
import { recall, remember } from "../storage.js";
import { el } from "../view/dom.js";
import { sentence } from "../view/format.js";
import { iconButton } from "../view/icons.js";

export function isSignedIn() {
  return recall("signedIn") ?? false;
}

export function signInPage() {
  const token = el("input", { type: "password", autocomplete: "current-password", required: true });
  const failure = el("p.failure", { role: "alert" });

  /** @param {SubmitEvent} event */
  async function onsubmit(event) {
    event.preventDefault();
    try {
      await post("/api/session", {}, { token: token.value });
      reload(true);
    } catch (error) {
      if (!(error instanceof ApiError)) throw error;
      if (error.status === 401) failure.textContent = "That is not this server's token.";
      else failure.textContent = sentence(error.message);
    }
  }

  const form = el(
    "form.card",
    { onsubmit },
    el("img", { src: "static/icon.svg", alt: "" }),
    el("h1", "Sign in to RunLens"),
    el("p.muted", "Enter the RUNLENS_TOKEN that this server was started with."),
    el("label", "Token", token),
    failure,
    el("button.primary", "Sign in"),
  );
  return el("main.sign-in", form);
}

export function signOutButton() {
  return isSignedIn() && iconButton("leave", "Sign out", signOut);
}

async function signOut() {
  try {
    await remove("/api/session", {});
    reload(false);
  } catch (error) {
    if (!(error instanceof ApiError)) throw error;
    alert(`You are still signed in: ${error.message}.`);
  }
}

/** @param {boolean} signedIn */
function reload(signedIn) {
  remember("signedIn", signedIn);
  location.reload();
}
