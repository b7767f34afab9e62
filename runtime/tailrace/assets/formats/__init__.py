"""The file formats, by the names that profiles use. Importing them loads no engine."""

from tailrace.assets.formats.base import Format
from tailrace.assets.formats.columnar import Arrow, Parquet
from tailrace.assets.formats.delimited import Csv, Tsv

FORMATS: dict[str, type[Format]] = {"csv": Csv, "tsv": Tsv, "parquet": Parquet, "arrow": Arrow}

__all__ = ["FORMATS", "Format"]
