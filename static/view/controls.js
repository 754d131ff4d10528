// Controls that several pages use.

import { el } from "./dom.js";
import { icon } from "./icons.js";

const TYPING_PAUSE_MS = 150;

/** Buttons of which one is pressed. `labels` maps each value to its words. */
export class Choice {
  #buttons;

  constructor(name, labels, onChange) {
    this.#buttons = Object.entries(labels).map(([value, label]) => {
      const onclick = () => {
        this.set(value);
        onChange();
      };
      return el("button", { value, onclick }, label);
    });
    this.element = el("div.choice", { role: "group", "aria-label": name }, this.#buttons);
    this.set(this.#buttons[0].value);
  }

  set(value) {
    this.value = value;
    for (const button of this.#buttons) button.ariaPressed = button.value === value;
  }

  /** Disables all but these. */
  offer(values) {
    for (const button of this.#buttons) button.disabled = !values.includes(button.value);
  }
}

export class TextFilter {
  #input;

  constructor(label, onChange) {
    let timer = null;
    const oninput = () => {
      clearTimeout(timer);
      timer = setTimeout(() => this.#input.isConnected && onChange(), TYPING_PAUSE_MS);
    };
    const attributes = { type: "search", placeholder: label, "aria-label": label, maxlength: 200 };
    this.#input = el("input", { ...attributes, oninput });
    this.element = el("label.field", icon("search"), this.#input);
  }

  get value() {
    return this.#input.value.trim().toLowerCase();
  }
}
