import pytest
from google.rpc.status_pb2 import Status

from tests.integrations.support import PROTOBUF
from tests.support.clients import http_client
from tests.support.servers import serving


@pytest.mark.parametrize(
    ("path", "headers", "status", "cause"),
    [
        ("/v1/traces", {}, 400, "ExportTraceServiceRequest"),
        ("/v1/traces", {"Authorization": "Bearer wrong"}, 401, "token"),
        ("/v1/traces", {"Content-Encoding": "x" * 200}, 415, "gzip"),
        ("/v1/logs", {}, 404, "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"),
    ],
)
async def test_an_error_to_protobuf_is_a_status(bus, path, headers, status, cause):
    token = "made-up-token-0123456789"
    headers = PROTOBUF | {"Authorization": f"Bearer {token}"} | headers
    async with serving(bus, token=token) as url, http_client(url) as api:
        reply = await api.post(path, content=b"\xff\xff", headers=headers)
    assert (reply.status_code, reply.headers["content-type"]) == (status, PROTOBUF["Content-Type"])
    assert cause in Status.FromString(reply.content).message


async def test_an_error_to_json_is_a_status_and_one_of_ours(api):
    body = (await api.post("/v1/traces", json=[])).json()
    assert (body["code"], body["message"]) == (3, body["error"]["message"])
