"""The conformance suite: one table of scenarios, played on real SDKs against a fake provider.

docs/conformance.md says how to run it, and stacks/__init__.py how to add a stack.
"""
