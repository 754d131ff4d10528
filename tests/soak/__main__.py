import argparse
import asyncio
import contextlib
import sys
import tempfile
import time
from pathlib import Path

from tests.soak.run import Soak
from tests.support.postgres import Postgres

STORES = ("local", "postgres")

parser = argparse.ArgumentParser("make soak ARGS=")
parser.add_argument("--short", action="store_true", help="30,000 events and 20 faults")
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--store", choices=STORES)
options = parser.parse_args()
events, faults = (30_000, 20) if options.short else (1_000_000, 200)

failed = False
for store in [options.store] if options.store else STORES:
    database = Postgres() if store == "postgres" else contextlib.nullcontext()
    with tempfile.TemporaryDirectory(prefix="runlens-soak-") as root, database as postgres:
        soak = Soak(Path(root), postgres, seed=options.seed, events=events, faults=faults)
        began = time.monotonic()
        wrong = asyncio.run(asyncio.wait_for(soak.run(), 3600))
    figures = soak.figures
    took = time.monotonic() - began
    print(f"{store}: {figures['events']:,} events, {figures['alerts']:,} alerts, {took:.0f} s")
    print("  faults:", ", ".join(f"{count} {name}" for name, count in sorted(soak.faults.items())))
    for name, halfway in figures["halfway"].items():
        print(f"  {name}: {halfway:,.0f} halfway, {figures['end'][name]:,.0f} at the end")
    print("  " + "\n  ".join(wrong or ["nothing lost, repeated, reordered or leaked"]), flush=True)
    failed |= bool(wrong)
sys.exit(failed)
