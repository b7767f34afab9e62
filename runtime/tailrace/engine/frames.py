"""Frames as values: to an Arrow file, and back as the same type."""

from pathlib import Path
from typing import Any

from tailrace.errors import TailraceError
from tailrace.packages import package_of

_KINDS = frozenset(
    {
        "polars.DataFrame",
        "polars.LazyFrame",
        "polars.Series",
        "pyarrow.Table",
        "pyarrow.RecordBatch",
    }
)


def kind_of(value: object) -> str | None:
    kind = f"{package_of(type(value).__module__)}.{type(value).__name__}"
    return kind if kind in _KINDS else None


def write(frame: Any, path: Path) -> None:
    """Equal frames give equal bytes, however they are chunked."""
    kind = kind_of(frame)
    if kind in ("pyarrow.Table", "pyarrow.RecordBatch"):
        import pyarrow

        with pyarrow.ipc.new_file(path, frame.schema) as file:
            file.write(frame.combine_chunks() if kind == "pyarrow.Table" else frame)
        return
    import polars as pl

    table = frame.to_frame() if kind == "polars.Series" else frame.lazy().collect()
    if pl.Object in table.dtypes:
        raise TailraceError("A frame with a column of Python objects cannot be stored. Convert it.")
    table.rechunk().write_ipc(path, compat_level=pl.CompatLevel.oldest())


def read(kind: str, path: Path) -> Any:
    if not path.exists():
        raise TailraceError(f"The checkpoint {path} has been deleted, and its frame with it.")
    if kind.startswith("pyarrow"):
        import pyarrow

        with pyarrow.ipc.open_file(path) as file:
            return file.read_all() if kind == "pyarrow.Table" else file.get_batch(0)
    from tailrace.rows import scan

    if kind == "polars.LazyFrame":
        return scan(path)
    return scan(path).collect() if kind == "polars.DataFrame" else scan(path).collect().to_series()
