// Copying text to the clipboard.

import { Timer } from "../signals.js";
import { el, fill } from "./dom.js";
import { icon, iconButton } from "./icons.js";

/** @import { IconName } from "./icons.js" */

const CONFIRMATION_MS = 1200;

/**
 * @param {AbortSignal} signal
 * @param {IconName} iconName
 * @param {string} label
 * @param {() => string} getText
 */
export function copyButton(signal, iconName, label, getText) {
  const restoreIcon = new Timer(signal, () => fill(button, icon(iconName)));
  const button = iconButton(iconName, label, async () => {
    const isCopied = await copy(getText());
    fill(button, icon(isCopied ? "check" : "failed"));
    restoreIcon.start(CONFIRMATION_MS);
  });
  return button;
}

/** @param {string} text */
async function copy(text) {
  try {
    await navigator.clipboard.writeText(text);
    return true;
  } catch {
    return copyBySelecting(text); // plain HTTP beyond localhost has no clipboard API
  }
}

/** @param {string} text */
function copyBySelecting(text) {
  const focused = document.activeElement;
  const area = document.body.appendChild(el("textarea.unseen", text));
  area.select();
  const isCopied = document.execCommand("copy");
  area.remove();
  if (focused instanceof HTMLElement) focused.focus();
  return isCopied;
}
