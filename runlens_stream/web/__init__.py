"""The HTTP API, the SSE and WebSocket observers, and who may use them."""
