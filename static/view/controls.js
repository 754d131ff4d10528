// Controls that several pages use.

import { Timer } from "../signals.js";
import { el } from "./dom.js";
import { icon } from "./icons.js";

const DEBOUNCE_MS = 150;

/**
 * Buttons of which one is pressed, at first the first.
 * @template {string} Value
 */
export class Choice {
  /** @type {Map<Value, HTMLButtonElement>} */
  #buttons = new Map();

  /**
   * @param {string} name
   * @param {Record<Value, string>} labels
   * @param {() => void} onChange
   */
  constructor(name, labels, onChange) {
    const values = /** @type {Value[]} */ (Object.keys(labels));
    for (const value of values) {
      const onclick = () => {
        this.set(value);
        onChange();
      };
      this.#buttons.set(value, el("button", { value, onclick }, labels[value]));
    }
    const buttons = [...this.#buttons.values()];
    this.element = el("div.choice", { role: "group", "aria-label": name }, buttons);
    this.value = values[0];
    this.set(this.value);
  }

  /** @param {Value} chosen */
  set(chosen) {
    this.value = chosen;
    for (const [value, button] of this.#buttons) button.ariaPressed = String(value === chosen);
  }

  /** @param {Value[]} values */
  enableOnly(values) {
    for (const [value, button] of this.#buttons) button.disabled = !values.includes(value);
  }
}

export class TextFilter {
  #input;

  /**
   * @param {AbortSignal} signal
   * @param {string} label
   * @param {() => void} onChange
   */
  constructor(signal, label, onChange) {
    const debounce = new Timer(signal, onChange);
    const oninput = () => debounce.start(DEBOUNCE_MS);
    const attributes = { type: "search", placeholder: label, "aria-label": label, maxlength: 200 };
    this.#input = el("input", { ...attributes, oninput });
    this.element = el("label.field", icon("search"), this.#input);
  }

  get value() {
    return this.#input.value.trim().toLowerCase();
  }
}
