"""An agent with no framework and no SDK. Run it, then `runlens-stream explain last`."""

import runlens_stream

with runlens_stream.record(name="weather") as run:
    with run.llm("scripted", prompt="What is the weather in Oslo?") as call:
        for chunk in ("I will ", "look it up."):
            call.text(chunk)
        call.usage(input_tokens=12, output_tokens=5)
    with run.tool("get_weather", {"city": "Oslo"}) as tool:
        tool.result("sunny")
        print("It is sunny in Oslo.")
