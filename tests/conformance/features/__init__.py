"""Tests of what only one framework has. Each module runs in the environment of its stack."""
