"""Answers about runs, written once for every store."""
