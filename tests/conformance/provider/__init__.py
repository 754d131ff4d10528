"""A fake model provider on loopback, which keeps its own count of what it serves.

It needs only the standard library, and knows nothing of runlens-stream.
"""

from tests.conformance.provider.script import Script, Served, ToolCall, Turn
from tests.conformance.provider.server import Provider

__all__ = ["Provider", "Script", "Served", "ToolCall", "Turn"]
