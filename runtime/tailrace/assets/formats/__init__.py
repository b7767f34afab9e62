"""The file formats, by the names that profiles use. Importing them loads no engine."""

from tailrace.assets.formats.base import Format
from tailrace.assets.formats.columnar import Arrow, Parquet
from tailrace.assets.formats.delimited import Csv, Tsv
from tailrace.assets.formats.excel import Excel
from tailrace.assets.formats.json import Json, JsonLines

FORMATS: dict[str, type[Format]] = {
    "csv": Csv,
    "tsv": Tsv,
    "parquet": Parquet,
    "arrow": Arrow,
    "json": Json,
    "jsonl": JsonLines,
    "excel": Excel,
}

__all__ = ["FORMATS", "Format"]
