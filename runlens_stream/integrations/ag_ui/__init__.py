"""A run as AG-UI events, for other front ends. Only a server imports this."""
