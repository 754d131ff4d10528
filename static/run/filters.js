// The filters that the waterfall and the event list share.

import { TextFilter } from "../view/controls.js";
import { el } from "../view/dom.js";
import { icon } from "../view/icons.js";

/** @typedef {{ types: string[], failures: boolean, text: string }} Filter */

const DOMAINS = {
  "": "All domains",
  "llm.*": "Model",
  "tool.*": "Tool",
  "retrieval.*": "Retrieval",
  "node.*": "Node",
  "permission.*": "Permission",
  "hook.*": "Hook and guardrail",
  "agent.*": "Agent",
  "recovery.*": "Recovery",
  "artifact.*": "Artifact",
  "skill.*,prompt.*": "Skill and prompt",
  "run.*": "Run",
};

export class Filters {
  #domain;
  #failures;
  #text;

  /**
   * @param {AbortSignal} signal
   * @param {() => void} onChange
   */
  constructor(signal, onChange) {
    const options = Object.entries(DOMAINS).map(([value, name]) => el("option", { value }, name));
    const toggle = () => {
      this.#failures.ariaPressed = String(!this.value.failures);
      onChange();
    };
    this.#domain = el("select", { "aria-label": "Domain", onchange: onChange }, options);
    const pressable = { "aria-pressed": "false", onclick: toggle };
    this.#failures = el("button", pressable, icon("failed"), "Failures only");
    this.#text = new TextFilter(signal, "Filter by text", onChange);
    this.element = el("div.filters", this.#text.element, this.#domain, this.#failures);
  }

  /** @returns {Filter} */
  get value() {
    return {
      types: this.#domain.value.split(",").filter(Boolean),
      failures: this.#failures.ariaPressed === "true",
      text: this.#text.value,
    };
  }

  get isActive() {
    const { types, failures, text } = this.value;
    return Boolean(types.length || failures || text);
  }
}
