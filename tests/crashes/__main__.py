"""Kill a real process at random moments. From the tests folder: python -m crashes -n 1000

$TAILRACE_LOG can name a PostgreSQL log to use.
"""

import argparse

from crashes.killer import kill_many
from crashes.streaming import kill_streams

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-n", type=int, default=1000, help="how many kills")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--streams", action="store_true", help="kill streams instead of runs")
    args = parser.parse_args()
    kill = kill_streams if args.streams else kill_many
    print(", ".join(f"{count:,} {what}" for what, count in kill(args.n, args.seed).items()))
