"""Alerts through the real command: crashes, rebuilds, `alerts test`, wrong configurations."""

import asyncio
import json
import random

import pytest

from runlens_stream import EventBus, LocalEventStore
from tests.support.logs import FAILURE, append, failure_line, line
from tests.support.receiver import SECRET
from tests.support.servers import ServerProcess, run_command
from tests.support.waiting import eventually, numbers


def received(receiver):
    return [request.body["event"]["sequence"] for request in receiver.requests]


async def test_kill_9_during_500_failures_loses_none_and_repeats_keep_their_id(root, receiver):
    chance = random.Random(1)

    async def write():
        for sequence in range(1, 501):
            append(root, failure_line(sequence))
            await asyncio.sleep(0.01)

    arguments = (root, "--webhook", f"{receiver.url}/hook")
    with ServerProcess(*arguments, env={"RUNLENS_WEBHOOK_SECRET": SECRET}) as server:
        writing = asyncio.create_task(write())
        for _ in range(5):
            await asyncio.sleep(chance.uniform(0.05, 0.6))
            server.kill()
            await asyncio.to_thread(server.start)
        await writing
        await eventually(lambda: len(set(received(receiver))) == 500)
    assert sorted(set(received(receiver))) == numbers(1, 500)
    assert len({request.headers["webhook-id"] for request in receiver.requests}) == 500
    assert all("webhook-signature" in request.headers for request in receiver.requests)


async def test_two_webhooks_each_get_every_failure_while_their_servers_are_killed(root, receiver):
    chance = random.Random(2)

    async def write():
        for sequence in range(1, 201):
            append(root, failure_line(sequence))
            await asyncio.sleep(0.02)

    def sequences(path):
        return {request.body["event"]["sequence"] for request in receiver.at(path)}

    with (
        ServerProcess(root, "--webhook", f"{receiver.url}/a") as first,
        ServerProcess(root, "--webhook", f"{receiver.url}/b") as second,
    ):
        writing = asyncio.create_task(write())
        for server in (first, second, first, second):
            await asyncio.sleep(chance.uniform(0.05, 0.5))
            server.kill()
            await asyncio.to_thread(server.start)
        await writing
        await eventually(lambda: sequences("a") == sequences("b") == set(numbers(1, 200)))
    assert len({request.headers["webhook-id"] for request in receiver.requests}) == 400


async def test_neither_a_rebuilt_index_nor_a_repair_sends_old_failures(root, receiver):
    async with EventBus(LocalEventStore(root)) as bus:
        await bus.publish("run", "tool.failed", FAILURE)
        append(root, b"oops\n" + line(2))
        append(root, failure_line(1, run_id="theirs"), "theirs")
        with ServerProcess(root, "--webhook", f"{receiver.url}/hook") as server:
            append(root, failure_line(2, run_id="theirs"), "theirs")
            await receiver.bodies(1)
            await asyncio.sleep(0.3)  # lets the server store that it was delivered
            server.stop()
            for path in root.glob(".runlens/index.sqlite*"):
                path.unlink()
            assert run_command("verify", "run", "--repair", "--root", root).returncode == 0
            await bus.publish("run", "tool.failed", FAILURE)
            server.start()
            await eventually(lambda: 4 in received(receiver))
            append(root, failure_line(3, run_id="theirs"), "theirs")
            await eventually(lambda: 3 in received(receiver))
    assert received(receiver) == [2, 4, 3]


async def test_a_rerun_alerts_even_if_it_began_before_the_old_log_was_read(root, receiver):
    first, second = failure_line(1, seconds_ago=2), failure_line(1, seconds_ago=1)
    with ServerProcess(root, "--webhook", f"{receiver.url}/hook"):
        log = append(root, first)
        await receiver.bodies(1)
        log.write_bytes(second + line(2))
        _, again = await receiver.bodies(2)
    assert again["event"]["timestamp"] == json.loads(second)["timestamp"]


async def test_alerts_test_replays_and_sends_samples(root, tmp_path, receiver):
    append(root, line(1, "tool.failed", FAILURE) + line(2, "tool.failed", FAILURE))
    config = tmp_path / "runlens.toml"
    config.write_text(
        f"""
        [[alerts]]
        name = "failures"
        on = "tool.failed"
        cooldown = "5m"
        webhook = "{receiver.url}/hook"
        secret_env = "HOOK_SECRET"
        [[alerts]]
        name = "silence"
        stalled_for = "1h"
        command = ["false"]
        """
    )
    arguments = ("alerts", "test", "--config", config, "--root", root)
    assert run_command(*arguments).stdout.splitlines() == [
        "failures  run #1  Tool read failed: not_found",
        "failures  run #2  1 more during the cooldown. The latest: Tool read failed: not_found",
        "silence  run #2  The run has been silent for 1 h since tool.failed (read)",
    ]
    assert receiver.requests == []
    sent = await asyncio.to_thread(run_command, *arguments, "--send", env={"HOOK_SECRET": SECRET})
    assert sent.stdout.splitlines() == [
        f"failures → {receiver.url}/…: delivered",
        "silence → command false: the command exited with 1",
    ]
    assert (sent.returncode, "webhook-signature" in receiver.requests[0].headers) == (1, True)


HOOK = 'webhook = "http://127.0.0.1:1/SECRET-PATH"'


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (f'on = "a"\ncooldwn = "5m"\n{HOOK}', "alerts.0.cooldwn is not a known key"),
        (f'on = "a"\ncooldown = "soon"\n{HOOK}', "alerts.0.cooldown must be a length of time"),
        (f'on = "a b"\n{HOOK}', "alerts.0.on must be event types"),
        (f'on = "a"\nrepeats = 3\n{HOOK}', "alerts.0 needs exactly one of on, stalled_for"),
        (f'on = "a"\ncount = 3\n{HOOK}', "alerts.0 has count, which needs within"),
        (
            f'on = "a"\nsecret_env = "UNSET"\n{HOOK}',
            "alerts.0.secret_env names a variable that is not set",
        ),
        (
            f'on = "a"\nsecret_env = "WEAK"\n{HOOK}',
            "alerts.0.secret_env names a variable that must be whsec_",
        ),
        ('on = "a"\nwebhook = "ftp://x/SECRET-PATH"', "alerts.0.webhook must be an http"),
        ('on = "a"\ncommand = "notify --now"', "alerts.0.command should be a valid list"),
        (
            'on = "a"\ncommand = ["no-such-program"]',
            "alerts.0.command names a program that cannot be found",
        ),
    ],
    ids=lambda value: "" if "\n" in value else value,
)
def test_a_wrong_configuration_stops_start_up_with_file_key_and_cause(
    root, tmp_path, keys, message
):
    (tmp_path / "runlens.toml").write_text(f'[[alerts]]\nname = "a"\n{keys}')
    result = run_command(
        "serve",
        root,
        "--port",
        0,
        "--config",
        "runlens.toml",
        cwd=tmp_path,
        env={"WEAK": "SECRET-PATH"},
    )
    assert result.stderr.startswith(f"Error: runlens.toml: {message}")
    assert (result.returncode, "SECRET-PATH" in result.stderr) == (1, False)
