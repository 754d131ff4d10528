"""A seeded, bounded fault run: `python -m tests.soak`."""
