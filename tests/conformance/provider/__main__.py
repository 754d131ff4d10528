"""`python -m tests.conformance.provider` prints its URL, and serves until its input is closed.

`PUT /NAME` with a JSON list of turns makes a script, `/NAME/v1` is then an SDK's base URL, and
`GET /NAME` gives what was served.
"""

import sys

from tests.conformance.provider import Provider

with Provider() as provider:
    print(provider.url, flush=True)
    sys.stdin.read()
