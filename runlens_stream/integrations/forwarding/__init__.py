"""Shipping local logs to a remote server."""
