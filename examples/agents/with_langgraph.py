"""LangGraph with a scripted model. Needs `langchain`, and no key."""

from langchain.agents import create_agent
from langchain_core.language_models import FakeMessagesListChatModel
from langchain_core.messages import AIMessage

import runlens_stream

runlens_stream.watch()


class ScriptedModel(FakeMessagesListChatModel):
    def bind_tools(self, tools, **options):
        return self


def get_weather(city: str) -> str:
    """The weather in a city."""
    return f"sunny in {city}"


call = {"name": "get_weather", "args": {"city": "Oslo"}, "id": "call-1"}
model = ScriptedModel(responses=[AIMessage("", tool_calls=[call]), AIMessage("It is sunny.")])
agent = create_agent(model, [get_weather], name="weather")
print(agent.invoke({"messages": [("user", "What is the weather in Oslo?")]})["messages"][-1].text)
