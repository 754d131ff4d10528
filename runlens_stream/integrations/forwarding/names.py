"""Naming a destination without giving its URL away."""

import hashlib

RECORDED_FOR = "recorded-for"
"""The kind of job that agents run. Its name is also the label of the runs that it sends."""


def job_name(kind: str, url: str) -> str:
    return f"{kind}-{hashlib.sha256(url.rstrip('/').encode()).hexdigest()[:16]}"
