"""Subscribers. The log is the queue and a subscriber is a cursor into it."""
