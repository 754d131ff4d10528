"""The rules that `events.sanitize` applies: what is a secret, and what is a path of the host."""
