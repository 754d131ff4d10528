"""Following LlamaIndex: its dispatcher's spans give the structure, and its models are wrapped."""

from runlens_stream.integrations.watching.llama_index import models, spans
from runlens_stream.integrations.watching.tracer import Tracer


def attach(tracer: Tracer) -> None:
    spans.attach(tracer)
    models.attach(tracer)
