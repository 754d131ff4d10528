"""Receive alerts, check their signatures, and print each once.

export RUNLENS_WEBHOOK_SECRET="whsec_$(openssl rand -base64 32)"
python examples/webhook_receiver.py 9000 &
runlens-stream serve --webhook http://127.0.0.1:9000/
"""

import os
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer

from standardwebhooks import Webhook, WebhookVerificationError

webhook = Webhook(os.environ["RUNLENS_WEBHOOK_SECRET"])
seen: set[str] = set()


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        try:
            alert = webhook.verify(body, dict(self.headers))
        except WebhookVerificationError:
            self.send_error(401)
            return
        # Delivery is at least once, and a repeat has the same id.
        if self.headers["webhook-id"] not in seen:
            seen.add(self.headers["webhook-id"])
            print(alert["summary"], alert["url"], flush=True)
        self.send_response(204)
        self.end_headers()


server = HTTPServer(("127.0.0.1", int(sys.argv[1])), Receiver)
print(f"Listening on port {server.server_port}", flush=True)
server.serve_forever()
