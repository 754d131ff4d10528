"""Getting events in from agents and their frameworks, and out to other systems."""
