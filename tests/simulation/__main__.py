"""python -m tests.simulation --scenarios 100000 --seed 0"""

import argparse
import sys
import time

from tests.simulation import simulate

parser = argparse.ArgumentParser(description="Play seeded scenarios on both clients.")
parser.add_argument("--scenarios", type=int, default=1000)
parser.add_argument("--seed", type=int, default=0, help="the first scenario's; each next adds 1")
arguments = parser.parse_args()

seen, failures = simulate(range(arguments.seed, arguments.seed + arguments.scenarios))
for what, count in sorted(seen.items()):
    print(f"{count:>10,}  {what}")
for seed, failure in list(failures.items())[:10]:
    print(f"--seed {seed} --scenarios 1: {failure!r:.1500}")
print(
    f"{arguments.scenarios:,} scenarios, {len(failures):,} failed, "
    f"{time.process_time():.0f} s of processor time"
)
sys.exit(bool(failures))
