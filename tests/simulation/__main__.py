"""Run many schedules. From the tests folder: python -m simulation -n 100000"""

import argparse

from simulation.schedules import crash_everywhere, simulate

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("-n", type=int, default=100_000, help="how many schedules")
parser.add_argument("--seed", type=int, default=0, help="the first of them")
args = parser.parse_args()

counts = simulate(range(args.seed, args.seed + args.n))
print(f"{args.n:,} schedules:", ", ".join(f"{count:,} {what}" for what, count in counts.items()))
programs = range(args.seed, args.seed + args.n // 1000)
print(
    f"{sum(map(crash_everywhere, programs)):,} crashes, one at each event of {len(programs)} runs"
)
