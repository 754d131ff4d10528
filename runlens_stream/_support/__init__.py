"""Plumbing that knows nothing of events: tasks, threads, caches, files and time."""
