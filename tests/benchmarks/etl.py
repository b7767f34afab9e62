"""Time the customers job in Tailrace beside hand-written polars, pandera and dataframely.

    python tests/benchmarks/etl.py [CASE ...] [--repeat N]

The job reads customers, sets the bad ones aside with a reason, tidies the rest, checks them again
and writes both as Parquet. Each program is a whole process, and must report the right counts. The
programs take turns, and the least of each measure is shown. Peers are installed with uv.
"""

import argparse
import os
import subprocess
import sys
import time
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

PROGRAMS = Path(__file__).parent / "customers"
PEERS = ["pandera[polars]>=0.37,<0.38", "dataframely>=3.1,<4", "fastexcel>=0.16,<1"]


class Case(NamedTuple):
    file: str
    rows: int
    bad_share: float = 0.02
    extra_columns: int = 0
    rivals: tuple[str, ...] = ()


CASES = {
    "csv": Case("in.csv", 5_000_000, rivals=("pandera", "dataframely")),
    "csv-50m": Case("in.csv", 50_000_000),
    "half-bad": Case("in.csv", 2_000_000, bad_share=0.5),
    "200-columns": Case("in.csv", 200_000, extra_columns=194),
    "cp1252": Case("european.csv", 2_000_000),
    "gzip": Case("in.csv.gz", 2_000_000),
    "parquet": Case("in.parquet", 5_000_000),
    "arrow": Case("in.arrow", 5_000_000),
    "jsonl": Case("in.jsonl", 2_000_000),
    "json": Case("in.json", 1_000_000),
    "excel": Case("in.xlsx", 100_000),
}


class Cost(NamedTuple):
    wall_seconds: float
    cpu_seconds: float
    peak_megabytes: float


def install_peers(folder: Path) -> Path:
    python = folder / "bin" / "python"
    subprocess.run(["uv", "venv", "-q", "--python", sys.executable, folder], check=True)
    install = ["uv", "pip", "install", "-q", "--python", python]
    subprocess.run([*install, f"polars=={version('polars')}", *PEERS], check=True)
    return python


def make_input(case: Case, source: Path) -> str:
    # In a process of its own, because a child's peak memory starts from its parent's.
    command = [sys.executable, PROGRAMS / "make_input.py", source, str(case.rows)]
    options = [f"--bad={case.bad_share}", f"--extra={case.extra_columns}"]
    european = ["--european"] if source.stem == "european" else []
    return subprocess.check_output([*command, *options, *european], text=True)


def measure(python: Path, program: str, case: Case, source: Path, expected: str) -> Cost:
    with TemporaryDirectory(dir=source.parent) as out:
        command = [python, PROGRAMS / f"with_{program}.py", source, out, str(case.extra_columns)]
        start = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            _, status, usage = os.wait4(process.pid, 0)
            wall_seconds = time.perf_counter() - start
            counts, _ = process.communicate()
    if status or counts != expected:
        sys.exit(f"{program} gave the counts {counts!r}, and not {expected!r}.")
    peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Cost(wall_seconds, usage.ru_utime + usage.ru_stime, peak_bytes / 1e6)


def compare(case: Case, peers_python: Path, repeat: int) -> dict[str, Cost]:
    pythons = dict.fromkeys(("polars", *case.rivals), peers_python)
    pythons["tailrace"] = Path(sys.executable)
    costs: dict[str, list[Cost]] = {program: [] for program in pythons}
    with TemporaryDirectory() as folder:
        source = Path(folder, case.file)
        expected = make_input(case, source)
        for _ in range(repeat):
            for program, python in pythons.items():
                costs[program].append(measure(python, program, case, source, expected))
    return {program: Cost(*map(min, zip(*runs, strict=True))) for program, runs in costs.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--repeat", type=int, default=3)
    given = parser.parse_args()
    if unknown := set(given.cases) - CASES.keys():
        parser.error(f"there is no case {unknown.pop()!r}. Choose from: {', '.join(CASES)}")
    print(f"{'':38}{'wall, s':>17}{'CPU, s':>17}{'peak, MB':>17}   (ratios are to polars)")
    with TemporaryDirectory() as folder:
        # Every program gets compiled modules after its first turn, however it was installed.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ["PYTHONPYCACHEPREFIX"] = str(Path(folder, "bytecode"))
        peers_python = install_peers(Path(folder, "peers"))
        for name in given.cases or CASES:
            costs = compare(CASES[name], peers_python, given.repeat)
            for program, cost in costs.items():
                figures = (
                    f"{ours:10.{places}f}{ours / floor:6.2f}x"
                    for ours, floor, places in zip(cost, costs["polars"], (2, 2, 0), strict=True)
                )
                label = f"{name:12}{CASES[name].rows:>12,}  {program:12}"
                print(label, *figures, sep="", flush=True)


if __name__ == "__main__":
    main()
