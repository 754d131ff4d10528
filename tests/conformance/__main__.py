"""Plays the scenarios on some stacks, and prints each difference."""

import argparse
import functools
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

from tests.conformance.environments import ALL_STACKS, FRAMEWORK_STACKS, TEST_STACKS
from tests.conformance.runner import run_features, run_stack, serving_mcp
from tests.conformance.scenarios import MODES, SCENARIOS
from tests.conformance.table import write_page

_STACKS_AT_ONCE = 4  # much of a stack's time is waiting


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m tests.conformance", description=__doc__)
    parser.add_argument("stacks", nargs="*", metavar="STACK", help=f"of {', '.join(ALL_STACKS)}")
    parser.add_argument("-s", "--scenario", action="append", choices=SCENARIOS)
    parser.add_argument("-m", "--mode", action="append", choices=MODES)
    parser.add_argument("-e", "--events", action="store_true", help="print what was recorded")
    parser.add_argument(
        "--patience", type=float, default=10, help="seconds to wait for a run's end"
    )
    parser.add_argument("--frameworks", action="store_true", help="those with an environment")
    parser.add_argument("--table", action="store_true", help="all, and rewrite the docs' table")
    arguments = parser.parse_args()
    if arguments.table and (arguments.stacks or arguments.scenario or arguments.mode):
        parser.error("the table needs every stack, scenario and mode")
    for stack in arguments.stacks:
        if stack not in ALL_STACKS:
            parser.error(f"there is no stack {stack!r}")
    return arguments


def chosen_stacks(arguments):
    if arguments.table:
        return [*TEST_STACKS, *FRAMEWORK_STACKS]
    return arguments.stacks or (FRAMEWORK_STACKS if arguments.frameworks else TEST_STACKS)


def print_result(result, with_events):
    if with_events:
        print(result.output)
    for name, cell in result.cells.items():
        verdict = "right" if cell.played else "not played"
        if cell.faults:
            verdict = "WRONG"
        unknown = f" (unknowable: {', '.join(cell.unknown)})" if cell.unknown else ""
        print(f"{result.title} {name}: {verdict}{unknown}")
        for fault in cell.faults:
            print(textwrap.indent(fault, "    "))
        if with_events:
            for mode, story in cell.stories.items():
                print(textwrap.indent(f"--- {mode}\n{story}", "    "))
    sys.stdout.flush()


def main():
    arguments = parse_arguments()
    stacks = chosen_stacks(arguments)
    results = []
    with serving_mcp() as mcp_url, ThreadPoolExecutor(_STACKS_AT_ONCE) as pool:
        play = functools.partial(
            run_stack,
            mcp_url=mcp_url,
            scenarios=arguments.scenario or list(SCENARIOS),
            modes=arguments.mode or MODES,
            patience=arguments.patience,
        )
        for result in pool.map(play, stacks):
            print_result(result, arguments.events)
            results.append(result)
        if arguments.table:
            write_page(results)
        failures = list(
            filter(None, pool.map(run_features, stacks if arguments.frameworks else ()))
        )
    print(*failures, sep="\n", end="")
    return bool(failures) or any(cell.faults for one in results for cell in one.cells.values())


sys.exit(main())
