import contextlib
import subprocess
import sys

from tests.support.logs import FAILURE, append, failure_line, line
from tests.support.receiver import SECRET
from tests.support.servers import PROJECT, ServerProcess, environment


@contextlib.contextmanager
def example(name, *arguments, **variables):
    command = [sys.executable, PROJECT / "examples" / name, *arguments]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, env=environment(**variables)
    ) as process:
        try:
            yield process.stdout.readline
        finally:
            process.terminate()


def test_the_alert_hook_hears_another_process_fail(root):
    with example("alert_hook.py", root) as read_line:
        assert read_line().startswith("Watching")
        append(root, line(1) + line(2, "tool.failed", FAILURE))
        assert read_line() == "'run': 'read' failed with 'not_found'\n"


def test_the_receiver_verifies_and_prints_an_alert(root):
    secret = {"RUNLENS_WEBHOOK_SECRET": SECRET}
    with example("webhook_receiver.py", "0", **secret) as read_line:
        hook = f"http://127.0.0.1:{read_line().split()[-1]}/"
        with ServerProcess(root, "--webhook", hook, env=secret) as server:
            append(root, failure_line(1))
            assert read_line() == f"Tool read failed: not_found {server.url}/#/runs/run/events/1\n"
