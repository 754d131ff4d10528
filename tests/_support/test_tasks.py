import asyncio

from runlens_stream._support.tasks import Tasks


async def test_a_call_runs_once_at_a_time_and_again_the_moment_it_has_ended():
    tasks, calls = Tasks(), []

    async def work(name):
        calls.append(name)

    for name in "aab":
        tasks.ensure_running(work, name)
    await asyncio.sleep(0)  # they have ended, but their callbacks have yet to run
    tasks.ensure_running(work, "a")
    await tasks.wait()
    assert calls == ["a", "b", "a"]
