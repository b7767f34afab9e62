"""Skip an expensive step when nothing that it depends on has changed.

Run it with `python examples/incremental/reuse.py`, in an empty folder.
"""

from tailrace import Param, node


@node(reuse=True)
def count_primes(limit: Param[int]) -> int:
    return sum(all(n % d for d in range(2, int(n**0.5) + 1)) for n in range(2, limit))


if __name__ == "__main__":
    for run_id, limit in [("monday", 10_000), ("tuesday", 10_000), ("wednesday", 20_000)]:
        result = count_primes.run(run_id=run_id, params={"limit": limit})
        print(result.value, *(finding.message for finding in result.diagnostics))
