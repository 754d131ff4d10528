"""Figures beside their targets."""

import operator
import statistics

_COMPARISONS = {"<": operator.lt, "<=": operator.le, ">=": operator.ge}


def percentile(values, fraction):
    return sorted(values)[min(len(values) - 1, int(len(values) * fraction))]


def delays(seconds):
    """Median and 99th percentile, in ms."""
    return statistics.median(seconds) * 1000, percentile(seconds, 0.99) * 1000


def number(value):
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


class Median(float):
    """The median of some values, which also knows how far apart they lay."""

    def __new__(cls, values):
        median = super().__new__(cls, statistics.median(values))
        median.spread = f"{number(min(values))} to {number(max(values))}"
        return median


def figure(name, value, unit, target=None, note=""):
    """Print one row of the table. `target` is like (">=", 5)."""
    goal = verdict = ""
    if target:
        goal = f"{target[0]} {number(target[1])}"
        verdict = "met" if _COMPARISONS[target[0]](value, target[1]) else "MISSED"
    print(f"| {name} | {number(value)} {unit} | {goal} | {verdict} | {note} |", flush=True)


def header():
    print("| workload | measured | target | | notes |\n| --- | --- | --- | --- | --- |", flush=True)
