"""The options of an openai or anthropic client."""

import httpx2


def for_openai(case):
    return for_anthropic(case) | {"base_url": case.openai_url}


def for_anthropic(case):
    return {
        "base_url": case.url,
        "api_key": case.api_key,
        "max_retries": case.max_retries,
        # On reading only, so that a busy machine cannot keep the request from being sent.
        "timeout": httpx2.Timeout(None, read=case.timeout),
    }
