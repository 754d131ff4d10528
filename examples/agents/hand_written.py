"""An agent with no framework. Run it, then `runlens-stream runs`."""

import runlens_stream

with runlens_stream.record(name="weather") as run:
    with run.llm(model="scripted") as call:
        call.usage(input_tokens=12, output_tokens=5)
    with run.tool("get_weather", {"city": "Oslo"}):
        print("It is sunny in Oslo.")
