"""An agent that records numbered events, and prints each number once its emit has returned.

    python tests/support/counting_agent.py ROOT RUN [--count N] [--pause SECONDS] [--url URL]

However it ends, the run has a `note` with `data.n` for every number that was printed.
"""

import argparse
import itertools
import os
import time

import runlens_stream


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root")
    parser.add_argument("run")
    parser.add_argument("--count", type=int, help="without it, go on until killed")
    parser.add_argument("--pause", type=float, default=0)
    parser.add_argument("--url")
    given = parser.parse_args()
    with runlens_stream.record(given.run, root=given.root, url=given.url) as run:
        for number in itertools.islice(itertools.count(1), given.count):
            run.emit("note", {"n": number})
            os.write(1, b"%d\n" % number)  # in one piece, so that a kill cannot cut it
            if given.pause:
                time.sleep(given.pause)


if __name__ == "__main__":
    main()
