"""pydantic-ai with its test model. Needs `pydantic-ai-slim` and the `otel` extra, and no key."""

from pydantic_ai import Agent

import runlens_stream

runlens_stream.watch()


def get_weather(city: str) -> str:
    return f"sunny in {city}"


agent = Agent("test", name="weather", tools=[get_weather])
print(agent.run_sync("What is the weather in Oslo?").output)
