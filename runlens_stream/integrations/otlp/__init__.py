"""OTLP over HTTP, in and out."""
