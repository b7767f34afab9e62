from pathlib import Path
from tempfile import TemporaryDirectory
from uuid import uuid4

import polars as pl

from tailrace.assets import Delivery, bind_sink, bind_source
from tailrace.rows import check
from tailrace_contracts import Data, contract_of


class Person(Data):
    id: int
    name: str | None


def read(options, model):
    """The valid rows and the rejects."""
    with TemporaryDirectory() as scratch:
        contract, valid, rejects = contract_of(model), Path(scratch, "v"), Path(scratch, "r")
        scans = bind_source("in", options).read(contract, Path(scratch))
        check(scans, contract, (), valid_to=valid, invalid_to=rejects)
        return pl.read_ipc(valid.read_bytes()), pl.read_ipc(rejects.read_bytes())


def people(*ids, name="x"):
    return pl.DataFrame({"id": ids, "name": [name] * len(ids)})


def mode_options(mode):
    return {"write_mode": mode, "keys": ["id"] if mode == "merge" else []}


def write(options, rows, key=None, file=None):
    with bind_sink("out", options).stage(Delivery(rows.lazy(), file, key or uuid4().hex)) as staged:
        staged.publish()
