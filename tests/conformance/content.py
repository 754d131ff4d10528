"""Comparing a run's live text and conversation with what went over the wire."""

import itertools
import json
import re

from tests.conformance.judge import calls_of
from tests.conformance.scenarios import INSTRUCTIONS, QUESTION

# From the question, the instructions, the answer, its reasoning, a result and an argument.
_PRIVATE = ("an umbrella", "travel agent", "Yes — t", "The for", "Rain in", "Bergen")


def compare_without_content(play, run):
    stored = json.dumps([event.data for event in run.events], ensure_ascii=False)
    yield "privacy", [], [text for text in _PRIVATE if text in stored]
    deltas = [event for event in run.events if event.event_type == "llm.delta"]
    yield "privacy", [], [event.data for event in deltas if "text" in event.data]
    if not any(one.streamed for one in play.case.script.served):
        yield "live_text", "0 deltas", f"{len(deltas)} deltas"
    elif play.case.scenario.has_content:
        writing = {event.parent_event_id for event in deltas}
        expected = f"{sum(one.streamed for one in play.case.script.served)} calls with progress"
        yield "live_text", expected, f"{len(writing)} calls with progress"


def compare_content(play, run, is_own_message):
    written = []
    for call in calls_of(run, "llm"):
        texts = {"reasoning": "", "text": ""}
        for event in run.events:
            if event.event_type == "llm.delta" and event.parent_event_id == call.id:
                texts[event.data["kind"]] += event.data.get("text", "")
        if any(texts.values()):
            written.append((texts["reasoning"], texts["text"]))
    stored = json.dumps([event.data for event in run.events], ensure_ascii=False)
    if play.case.scenario.name == "parallel_tools":  # so the search for leaks can find them
        yield "conversation", [], [text for text in _PRIVATE if text not in stored]
    yield "live_text", _streamed_texts(play), written

    expected = _in_call_order(list(_true_messages(play.case.script.served)))
    messages = [_brief(message) for message in run.conversation]
    recorded = _in_call_order([message for message in messages if not is_own_message(*message)])
    roles = [role for role, _ in recorded]
    if roles != [role for role, _ in expected]:
        yield "conversation", expected, recorded
        return
    for (role, true_parts), (_, parts) in zip(expected, recorded, strict=True):
        if role == "assistant" or not _has_all_words(parts, true_parts):
            yield "conversation", {role: true_parts}, {role: parts}


def _streamed_texts(play):
    turns = [one.turn for one in play.case.script.served if one.streamed]
    return [(turn.reasoning, turn.text) for turn in turns if turn.reasoning or turn.text]


def _true_messages(served):
    """Each as (role, parts). A framework may add to what it sends, but not to the answers."""
    yield "system", [("text", INSTRUCTIONS)]
    yield "user", [("text", QUESTION)]
    requests = [json.loads(one.body) for one in served]
    for one in served:
        texts = {"reasoning": one.turn.reasoning, "text": one.turn.text}
        parts = [part for part in texts.items() if part[1]]
        parts += [("tool_call", id, call.name, call.arguments) for id, call in one.tool_calls]
        if parts:
            yield "assistant", parts
        for call_id in one.call_ids:
            if result := next(_results_sent(requests, call_id), None):
                yield "tool", [("tool_call_response", call_id, result)]


def _results_sent(value, call_id):
    """The texts that the provider was sent as that call's result, in any of the three APIs."""
    if isinstance(value, list):
        for item in value:
            yield from _results_sent(item, call_id)
    elif isinstance(value, dict):
        names = (value.get("tool_call_id"), value.get("tool_use_id"), value.get("call_id"))
        result = value.get("content", value.get("output"))
        if call_id not in names or result is None:
            yield from _results_sent(list(value.values()), call_id)
        elif isinstance(result, str):
            yield result
        else:
            yield " ".join(block["text"] for block in result)


def _brief(message):
    parts = []
    for part in message["parts"]:
        if part["type"] == "tool_call":
            parts.append(("tool_call", part["id"], part["name"], part["arguments"]))
        elif part["type"] == "tool_call_response":
            parts.append(("tool_call_response", part["id"], part["response"]))
        else:
            parts.append((part["type"], part.get("content")))
    return message["role"], parts


def _in_call_order(messages):
    """Parallel tools may answer in any order."""
    ordered = []
    for is_tool, group in itertools.groupby(messages, lambda message: message[0] == "tool"):
        stretch = list(group)
        if is_tool:
            stretch.sort(key=str)
        ordered += stretch
    return ordered


def _has_all_words(parts, true_parts):
    """Once each, whether a result is kept as the text that was sent or as the value in it."""
    return len(parts) == len(true_parts) and _words(true_parts) <= _words(parts)


def _words(parts):
    text = json.dumps(parts, ensure_ascii=False)
    return set(re.findall(r"\w+", re.sub(r"\\+n", " ", text)))
