"""A real MCP server over streamable HTTP, on the listening socket whose descriptor is given."""

import socket
import sys

import uvicorn
from mcp.server import MCPServer
from mcp.types import CallToolResult, TextContent

server = MCPServer("bookings", log_level="CRITICAL")


@server.tool()
def find_booking(code: str) -> str:
    """Find a booking."""
    return f"Booking {code} is for Oslo."


@server.tool()
def cancel_booking(code: str) -> CallToolResult:
    """Cancel a booking."""
    text = TextContent(type="text", text=f"It is too late to cancel {code}.")
    return CallToolResult(content=[text], is_error=True)


if __name__ == "__main__":
    app = server.streamable_http_app(stateless_http=True, json_response=True)
    listener = socket.socket(fileno=int(sys.argv[1]))
    uvicorn.Server(uvicorn.Config(app, log_level="critical")).run([listener])
