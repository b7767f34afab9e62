from itertools import count
from typing import NamedTuple

import polars as pl
import pytest

from tailrace import rows
from tailrace.assets.base import Scan
from tailrace.assets.formats import FORMATS
from tailrace.options import parse_options
from tailrace_contracts import contract_of, rejects_contract


class Checked(NamedTuple):
    tally: rows.Tally
    valid: pl.DataFrame
    rejects: pl.DataFrame

    @property
    def codes(self):
        return self.rejects.select("source_row", "reason_code").rows()


class Bench:
    """Reads, checks and writes rows in a temporary folder."""

    def __init__(self, folder):
        self.folder = folder
        self._numbers = count()

    def path(self, suffix):
        return self.folder / f"{next(self._numbers)}.{suffix}"

    def check(self, data, cls, gates=()):
        """`data` is a list of scans, or anything that an implementation may return."""
        contract = contract_of(cls)
        if not (isinstance(data, list) and data and isinstance(data[0], Scan)):
            data = rows.from_engine(data, contract, session={})
        valid_to, invalid_to = self.path("arrow"), self.path("parquet")
        tally = rows.check(data, contract, gates, valid_to=valid_to, invalid_to=invalid_to)
        valid, rejects = rows.scan(valid_to).collect(), rows.scan(invalid_to).collect()
        assert valid.schema == rows.schema_of(contract)
        assert rejects.schema == rows.schema_of(rejects_contract(contract))
        assert (valid.height, rejects.height) == (tally.valid_count, tally.invalid_count)
        return Checked(tally, valid, rejects)

    def read(self, content, cls, plugin="csv", **options):
        path = content
        if isinstance(content, str | bytes):
            path = self.path(plugin)
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        reader = parse_options(FORMATS[plugin], options, "The asset")
        return self.check([reader.read(path, contract_of(cls), self.folder)], cls)

    def write(self, frame, plugin, suffix=None, **options):
        path = self.path(suffix or plugin)
        parse_options(FORMATS[plugin], options, "The asset").write(frame.lazy(), path)
        return path


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path)
