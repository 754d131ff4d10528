"""The speed targets. `python -m bench [WORKLOAD ...]` measures them; see docs/performance.md."""
