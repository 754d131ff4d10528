"""The diagnosis's sentences about a run's model calls."""

from collections import Counter
from collections.abc import Iterable, Iterator

from runlens_stream.explain.calls import Call
from runlens_stream.explain.facts import Facts
from runlens_stream.explain.findings import Finding, cite, finding
from runlens_stream.explain.model_facts import CUTS
from runlens_stream.explain.prose import count, listing, times

_CALL_EVENTS = ("llm.requested", "llm.responded", "llm.failed", "llm.cancelled")


def about_model(facts: Facts) -> Iterator[Finding]:
    cited = cite(facts, *_CALL_EVENTS)
    if facts.metrics.totals.llm_calls:
        yield finding(_calls(facts), cited)
    elif facts.last:
        yield finding("No call to a model provider was recorded.", [facts.last["sequence"]])
    if hits := facts.metrics.cache_hits:
        text = f"A cache gave {count(hits, 'answer')}, with no call to the provider and no tokens."
        yield finding(text, cite(facts, "llm.responded"))
    yield from _retries(facts)
    yield from _cuts(facts)
    if cited and facts.model.final_answer == max(cited):
        yield finding("The model loop ended: its last answer asked for no tool.", [max(cited)])
    yield from _tokens(facts)


def _calls(facts: Facts) -> str:
    metrics = facts.metrics
    called = metrics.totals.llm_calls
    cut = facts.model.cut_counts.total()
    outcomes = {
        "answered": metrics.counts["llm.responded"] - metrics.cache_hits - cut,
        "cut short": cut,
        "failed": metrics.counts["llm.failed"],
        "cancelled": metrics.counts["llm.cancelled"],
        "never answered" if facts.ending else "not yet answered": metrics.totals.open_llm_calls,
    }
    outcome = ": " + listing([f"{n:,} {word}" for word, n in outcomes.items() if n])
    text = f"The provider was called {times(called)}"
    if facts.model.retries:
        text = f"{count(called, 'model call')} took {called + facts.model.retries:,} tries"
    elif outcomes["answered"] == called:
        outcome = " and answered every time" if called > 1 else " and answered"
    if embeddings := metrics.embeddings:
        outcome += f". {count(embeddings, 'call was', 'calls were')} for embeddings"
    return f"{text}{outcome}."


def _retries(facts: Facts) -> Iterator[Finding]:
    model = facts.model
    if not model.retried:
        return
    if model.retried_count == 1:
        text = f"A model call was retried {times(model.retries)}"
    else:
        text = f"{model.retried_count:,} model calls were retried, {times(model.retries)} in all"
    got = Counter(word for call in model.retried for word in call.model.retried)
    if got.total() == model.retries:
        answers = [word if n == 1 else f"{word} {times(n)}" for word, n in got.most_common()]
        text += f", after {listing(answers)}"
    elif got:
        text += f", after errors such as {listing(list(got))}"
    yield finding(f"{text}.", _endings(model.retried))


def _cuts(facts: Facts) -> Iterator[Finding]:
    for reason, number in facts.model.cut_counts.items():
        calls = [call for call in facts.model.cut if call.model.finish_reason == reason]
        text = f"An answer was {CUTS[reason]}."
        if number > 1:
            text += f" That happened {times(number)}."
        yield finding(text, _endings(calls) or cite(facts, "llm.responded"), "problem")


def _tokens(facts: Facts) -> Iterator[Finding]:
    model = facts.model
    totals = facts.metrics.totals
    answers = cite(facts, "llm.responded")
    if totals.input_tokens is None and totals.output_tokens is None and not totals.total_tokens:
        return
    if model.answers_without_usage:
        unknown = count(model.answers_without_usage, "answer")
        yield finding(f"The token totals are low: {unknown} lacked a count.", answers)
    if model.cancelled_without_usage:
        unknown = count(model.cancelled_without_usage, "cancelled call")
        text = f"The token totals may be low: {unknown} lacked a count."
        yield finding(text, cite(facts, "llm.cancelled"))
    if model.differing_totals:
        text = (
            f"{count(model.differing_totals, 'call')} reported a total_tokens that is not input "
            f"plus output. The run's total of {totals.total_tokens:,} tokens adds up those two."
        )
        yield finding(text, answers or cite(facts, *_CALL_EVENTS))


def _endings(calls: Iterable[Call]) -> list[int | None]:
    return [call.end_sequence for call in calls]
