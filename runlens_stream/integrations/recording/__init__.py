"""Writing events from inside an agent, without ever disturbing it."""
