import compileall
import os
import resource
import sys
from importlib import import_module
from pathlib import Path

from bench.report import header
from bench.servers import LOAD_CORE

MODULES = (
    *("fanout", "streams", "storage", "explaining", "alerts"),
    *("agents", "live_text", "conversation", "page", "postgres"),
    "watching",  # last, since it patches this process
)


def main(names):
    groups = {name: import_module(f"bench.{name}").WORKLOADS for name in MODULES}
    workloads = {workload.__name__: workload for group in groups.values() for workload in group}
    choices = groups | {name: [workload] for name, workload in workloads.items()}
    if not set(names) <= choices.keys():
        lines = [f"  {name:<16} {workload.__doc__}" for name, workload in workloads.items()]
        sys.exit("\n".join([f"Name groups ({', '.join(groups)}) or workloads:", *lines]))
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    os.sched_setaffinity(0, {LOAD_CORE})
    # As installing does, so that start-up times hold no compiling.
    compileall.compile_dir(Path(__file__).parents[1] / "runlens_stream", quiet=1)
    header()
    for name in names or groups:
        for workload in choices[name]:
            workload()


main(sys.argv[1:])
