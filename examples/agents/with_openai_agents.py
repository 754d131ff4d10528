"""The OpenAI Agents SDK with a scripted model. Needs `openai-agents`, and no key."""

from agents import Agent, Runner, function_tool, set_trace_processors
from agents.testing import ScriptedModel, assistant_message, function_call

import runlens_stream

set_trace_processors([])  # no upload to OpenAI; it must come before watch()
runlens_stream.watch()


@function_tool
def get_weather(city: str) -> str:
    return f"sunny in {city}"


call = function_call("get_weather", {"city": "Oslo"}, call_id="call-1")
model = ScriptedModel([[call], [assistant_message("It is sunny.")]])
agent = Agent("weather", model=model, tools=[get_weather])
print(Runner.run_sync(agent, "What is the weather in Oslo?").final_output)
