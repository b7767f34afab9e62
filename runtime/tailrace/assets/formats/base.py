"""What a file format can do."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

import msgspec

from tailrace.errors import ConfigurationError

if TYPE_CHECKING:
    import polars as pl

    from tailrace.assets.base import Scan
    from tailrace_contracts import Contract


class Format(msgspec.Struct, frozen=True, kw_only=True):
    """A way to lay rows out in a file. The fields are the options that users give."""

    suffixes: ClassVar[tuple[str, ...]]
    writable: ClassVar[bool] = True

    lazy: bool = True  # False reads the whole file into memory before any row is checked.

    def read(self, path: Path, contract: Contract, scratch: Path) -> Scan:
        """Open one local file. `scratch` must last until the rows are checked."""
        scan = self.open(path, contract, scratch)._replace(file=str(path))
        return scan if self.lazy else scan._replace(frame=scan.frame.collect().lazy())

    def open(self, path: Path, contract: Contract, scratch: Path) -> Scan:
        raise NotImplementedError

    def write(self, frame: pl.LazyFrame, path: Path) -> None:
        raise ConfigurationError(f"{type(self).__name__} files can be read but not written.")
