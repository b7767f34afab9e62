"""Run many schedules. From the tests folder: python -m simulation -n 100000"""

import argparse
from collections import Counter

from simulation.schedules import crash_everywhere, simulate
from simulation.streams import crash_a_stream_everywhere, simulate_stream

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("-n", type=int, default=100_000, help="how many schedules")
parser.add_argument("--seed", type=int, default=0, help="the first of them")
parser.add_argument("--streams", action="store_true", help="of streams, which cost far more")
args = parser.parse_args()

seeds = range(args.seed, args.seed + args.n)
counts = sum(map(simulate_stream, seeds), Counter()) if args.streams else simulate(seeds)
print(f"{args.n:,} schedules:", ", ".join(f"{count:,} {what}" for what, count in counts.items()))
programs = range(args.seed, args.seed + args.n // (50 if args.streams else 1000))
crashes = sum(map(crash_a_stream_everywhere if args.streams else crash_everywhere, programs))
print(f"{crashes:,} crashes, one at each event of {len(programs)} runs")
