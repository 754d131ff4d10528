// The waterfall's time axis, and each call's place on it.

import { isLive, parseTime, runNow } from "../server/clock.js";
import { el, partOf, setText, update } from "../view/dom.js";
import { formatDuration } from "../view/format.js";

/** @import { Run, Span } from "../server/types.js" */
/** @import { Drawn } from "../view/virtual-list.js" */

const TICKS = 4;

export class TimeScale {
  element = el("span.axis");
  /** Whether a timer was running among the rows last placed. */
  isMoving = false;

  /** @param {Run} run */
  constructor(run) {
    this.run = run;
  }

  /**
   * Places the `drawn` rows on a scale that fits the spans in `fitted`.
   * @param {Drawn<Span>[]} drawn
   * @param {Span[]} fitted
   */
  place(drawn, fitted) {
    const now = runNow(this.run);
    const extents = fitted.map((span) => extent(span, now));
    const start = Math.min(...extents.map(({ from }) => from));
    const length = Math.max(1, ...extents.map(({ to }) => to - start));
    for (const { row, element } of drawn) {
      const { from, to } = extent(row, now);
      const { style } = partOf(element, ".span");
      style.left = `${((from - start) / length) * 100}%`;
      style.width = `${((to - from) / length) * 100}%`;
      this.#showTime(row, element, to - from);
    }
    this.isMoving = isLive(this.run) && fitted.some((span) => span.status === "open");
    update(this.element, fitted.length > 0 && this.#ticks(start, length));
  }

  /**
   * @param {Span} row
   * @param {HTMLElement} element
   * @param {number} elapsed
   */
  #showTime(row, element, elapsed) {
    let text = row.duration_ms === null ? "" : formatDuration(row.duration_ms);
    if (row.status === "open") {
      text = isLive(this.run) ? formatDuration(elapsed) : "no end";
      element.classList.toggle("abandoned", !isLive(this.run));
    }
    setText(partOf(element, ".took"), text);
  }

  /**
   * @param {number} start
   * @param {number} length
   */
  #ticks(start, length) {
    const offset = Math.max(0, start - parseTime(this.run.started_at));
    // Deep into a run, times since its start would all read the same.
    const isFar = offset > length;
    return Array.from({ length: TICKS }, (_, tick) => {
      const step = (length * tick) / TICKS;
      if (isFar && tick) return el("span", `+${formatDuration(step)}`);
      return el("span", offset + step ? formatDuration(offset + step) : "0");
    });
  }
}

/**
 * @param {Span} span
 * @param {number} now
 */
function extent(span, now) {
  const from = parseTime(span.started_at);
  if (span.status === "open") return { from, to: Math.max(from, now) };
  // An event's duration is that of what it ends, as with `run.completed`. It is drawn as a point.
  if (span.status === "instant") return { from, to: from };
  const endedAt = parseTime(span.ended_at) || from;
  return { from, to: Math.max(from + (span.duration_ms ?? 0), endedAt) };
}
