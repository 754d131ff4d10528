import json
import os

import pytest

from tests.support.clients import http_client
from tests.support.logs import append, line
from tests.support.servers import serving

PRIVATE = (
    *(
        f"runtime/{name}.jsonl"
        for name in ("message_history", "llm_events", "tool_calls", "agent_trace")
    ),
    *(
        "artifacts/Message_History.JSONL",
        "artifacts/.env",
        "artifacts/.ENV.local",
        "artifacts/events.jsonl.gz",
    ),
    *("artifacts/ｅvents.jsonl", "artifacts/.env.d/a.txt", "../outside.txt"),
)
LINKS = {
    "artifacts/history.txt": "../runtime/message_history.jsonl",
    "artifacts/outside.txt": "../../outside.txt",
    "artifacts/up": "..",
    "artifacts/loop": "loop",
}
TRICKS = (
    *(
        "runtime/events.jsonl",
        "artifacts/../runtime/message_history.jsonl",
        "artifacts/up/runtime/events.jsonl",
    ),
    *("artifacts/hard.txt", "artifacts/pipe", "artifacts", "artifacts/a\x00", "/etc/hostname"),
)


@pytest.fixture
def their_run(root):
    """Another writer's run, whose manifest lists everything."""
    folder = append(root, line(1, "run.completed")).parents[1]
    public = ("artifacts/报告 1.md", "runtime/resolved_config.json")
    for name in (*PRIVATE, *public, "artifacts/unlisted.md"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(b"PRIVATE" if name in PRIVATE else b"public\r\n\xff")
    for name, target in LINKS.items():
        (folder / name).symlink_to(target)
    os.link(folder / PRIVATE[1], folder / "artifacts/hard.txt")
    os.mkfifo(folder / "artifacts/pipe")
    manifest = {
        "plugin": {"name": "report", "version": 2},
        "documents": [
            {"path": name, "description": "token=PRIVATE"} for name in (*public, *PRIVATE)
        ],
        "files": [*LINKS, *TRICKS, 7],
    }
    (folder / "manifest.json").write_text(json.dumps(manifest), encoding="utf-8-sig")
    return folder


@pytest.mark.parametrize(
    ("scope", "expected"),
    [
        ("artifacts", ["artifacts/报告 1.md"]),
        ("manifest", ["artifacts/报告 1.md", "runtime/resolved_config.json"]),
    ],
)
async def test_no_private_file_leaves_by_any_spelling_case_or_link(bus, their_run, scope, expected):
    async with serving(bus, documents=scope) as url, http_client(f"{url}/api/runs/run") as api:
        manifest = await api.get("documents")
        assert [document["path"] for document in manifest.json()["documents"]] == expected
        assert "PRIVATE" not in manifest.text
        served = []
        for name in (
            *PRIVATE,
            *LINKS,
            *TRICKS,
            "artifacts/unlisted.md",
            "runtime/resolved_config.json",
            expected[0],
        ):
            reply = await api.get("documents/" + "".join(f"%{byte:02x}" for byte in name.encode()))
            assert reply.content == b"public\r\n\xff" or reply.status_code == 404
            served += [name] if reply.is_success else []
    assert sorted(served) == expected


async def test_our_live_run_lists_its_artifacts_and_markup_is_sandboxed(bus, api, root):
    await bus.publish("run", "run.started")
    (root / "run/artifacts").mkdir()
    for name in ("a.html", "b.svg", "c.js", "d"):
        (root / "run/artifacts" / name).write_text("<script>1</script>")
    manifest = (await api.get("/api/runs/run/documents")).json()
    replies = [await api.get(f"/api/runs/run/documents/{d['path']}") for d in manifest["documents"]]
    assert manifest["status"] == "running"
    assert [reply.headers["content-type"].partition(";")[0] for reply in replies] == [
        *("text/html", "image/svg+xml", "text/plain", "application/octet-stream")
    ]
    assert all(reply.headers["content-security-policy"].startswith("sandbox;") for reply in replies)


async def test_a_broken_manifest_is_named_as_the_cause(api, their_run):
    (their_run / "manifest.json").write_text("{oops")
    assert "manifest.json is not valid JSON" in (await api.get("/api/runs/run/documents")).text


async def test_files_named_as_keys_or_credentials_are_neither_listed_nor_served(bus, api, root):
    private = (
        *("credentials.json", "Credentials.md", "secrets.yaml", "client_secret_1.apps.json"),
        *("server.KEY", "tls.pem.bak", "store.p12", "id_ed25519", "prod.env", "token.txt"),
        *("api-keys.csv", "service-account.json", "kubeconfig", "_netrc", "secrets/db.txt"),
        *("terraform.tfstate", "app.secrets.toml", "cookies.txt"),
    )
    public = (
        "id_ed25519.pub",
        "keyboard.json",
        "password-policy.md",
        "token.py",
        "token_usage.csv",
    )
    await bus.publish("run", "run.started")
    (root / "run/artifacts/secrets").mkdir(parents=True)
    for name in (*private, *public):
        (root / "run/artifacts" / name).write_text("x")
    manifest = (await api.get("/api/runs/run/documents")).json()
    assert [d["path"] for d in manifest["documents"]] == [f"artifacts/{name}" for name in public]
    for name in private:
        assert (await api.get(f"/api/runs/run/documents/artifacts/{name}")).status_code == 404
