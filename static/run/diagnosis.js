// Why the run ended as it did, or what it is waiting on.

import { runLink } from "../links.js";
import { el, update } from "../view/dom.js";
import { formatNumber } from "../view/format.js";
import { icon } from "../view/icons.js";

/** @import { Run, Schemas } from "../server/types.js" */
/** @import { IconName } from "../view/icons.js" */

const LINKS_A_FINDING = 3;
const KINDS = ["cause", "waiting", "problem", "recovered", "fact"]; // most pressing first

export class Diagnosis {
  #runId;
  #summary = el("h2", "Reading the run…");
  #findings = el("ul.findings", { tabindex: 0, "aria-label": "Findings" });
  element = el(
    "section.card.diagnosis",
    { "aria-label": "Diagnosis" },
    this.#summary,
    this.#findings,
  );

  /** @param {string} runId */
  constructor(runId) {
    this.#runId = runId;
  }

  /** @param {Pick<Schemas["Diagnosis"], "status" | "summary" | "findings">} diagnosis */
  show({ status, summary, findings }) {
    this.element.dataset.status = status;
    update(this.#summary, icon(/** @type {IconName} */ (status)), el("span", summary));
    const sorted = findings.toSorted((a, b) => KINDS.indexOf(a.kind) - KINDS.indexOf(b.kind));
    update(
      this.#findings,
      sorted.map((finding) => this.#findingView(finding)),
    );
  }

  /**
   * For a run that the server does not diagnose.
   * @param {Run} run
   */
  showWhyNot({ first_problem: problem }) {
    if (!problem) {
      const summary = "This is an old run: it has a trace, but no events to diagnose.";
      this.show({ status: "legacy", summary, findings: [] });
      return;
    }
    const good = problem.last_good_sequence;
    const place = good ? `It is whole up to event ${formatNumber(good)}.` : "No event precedes it.";
    const limits = "Calls, metrics and documents are withheld, since they could be wrong.";
    this.show({
      status: "corrupt",
      summary: `The log is damaged at line ${formatNumber(problem.line)}: ${problem.reason}.`,
      findings: [
        { kind: "problem", text: place, sequences: good ? [good] : [] },
        { kind: "fact", text: `Its valid events are below. ${limits}`, sequences: [] },
      ],
    });
  }

  /** @param {Schemas["Finding"]} finding */
  #findingView({ kind, text, sequences }) {
    const links = sequences.slice(-LINKS_A_FINDING).map((sequence) => {
      return [" ", el("a.cite", { href: runLink(this.#runId, sequence) }, `#${sequence}`)];
    });
    return el(
      "li",
      { "data-status": kind },
      icon(kind),
      el("span", el("bdi", { dir: "ltr" }, text), links),
    );
  }
}
