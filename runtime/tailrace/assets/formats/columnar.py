"""Parquet and Arrow IPC, which carry their own types."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import IO, TYPE_CHECKING

from tailrace.assets.base import Scan
from tailrace.assets.formats.base import Format, unpacked
from tailrace_contracts import Contract, ContractError

if TYPE_CHECKING:
    import polars as pl


class Parquet(Format, frozen=True, kw_only=True):
    suffixes = (".parquet", ".pq")

    def _scan(self, path: Path, contract: Contract, scratch: Path) -> Scan:
        import polars as pl

        return _open(pl.scan_parquet, path, scratch, "a Parquet")

    def _encode(self, frame: pl.LazyFrame, file: IO[bytes]) -> None:
        from tailrace.rows.checkpoints import ZSTD_LEVEL

        frame.sink_parquet(file, compression_level=ZSTD_LEVEL)


class Arrow(Format, frozen=True, kw_only=True):
    suffixes = (".arrow", ".feather", ".ipc")

    def _scan(self, path: Path, contract: Contract, scratch: Path) -> Scan:
        import polars as pl

        return _open(pl.scan_ipc, path, scratch, "an Arrow IPC")

    def _encode(self, frame: pl.LazyFrame, file: IO[bytes]) -> None:
        import polars as pl

        frame.sink_ipc(file, compat_level=pl.CompatLevel.oldest())


def _open(scanner: Callable[..., pl.LazyFrame], path: Path, scratch: Path, kind: str) -> Scan:
    import polars as pl

    plain = unpacked(path, scratch)
    if not str(plain).isprintable():  # polars cannot open a name that is not UTF-8.
        (link := scratch / "link").symlink_to(plain.absolute())
        plain = link
    frame = scanner(plain, glob=False, hive_partitioning=False)

    def refusal(fault: str, error: Exception, advice: str) -> ContractError:
        cause = str(error).partition("\n")[0][:200]
        return ContractError(f"{path} {fault} ({cause}). {advice}")

    def verify() -> None:
        try:
            frame.sink_batches(lambda batch: None)
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
            raise refusal("is damaged", error, "Fetch or write it again.") from None

    try:
        frame.collect_schema()
    except (pl.exceptions.PolarsError, OSError) as error:
        advice = "Check the asset's plugin, and that the file was written to its end."
        raise refusal(f"is not {kind} file, or is cut short", error, advice) from None
    return Scan(frame, verify=verify)
