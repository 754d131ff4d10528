// Copying text to the clipboard.

import { el, fill } from "./dom.js";
import { icon, iconButton } from "./icons.js";

const CONFIRMATION_MS = 1200;

export function copyButton(iconName, label, getText) {
  const button = iconButton(iconName, label, async () => {
    fill(button, icon((await copy(getText())) ? "check" : "failed"));
    setTimeout(() => fill(button, icon(iconName)), CONFIRMATION_MS);
  });
  return button;
}

async function copy(text) {
  try {
    await navigator.clipboard.writeText(text);
    return true;
  } catch {
    return copyBySelecting(text); // plain HTTP beyond localhost has no clipboard API
  }
}

function copyBySelecting(text) {
  const focused = document.activeElement;
  const area = document.body.appendChild(el("textarea.unseen", text));
  area.select();
  const isCopied = document.execCommand("copy");
  area.remove();
  focused.focus();
  return isCopied;
}
