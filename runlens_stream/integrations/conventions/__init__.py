"""The ways in which libraries describe an agent's work in spans. `spans.py` puts them together."""
