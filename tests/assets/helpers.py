from uuid import uuid4

import polars as pl

from tailrace.assets import Delivery, bind_sink


def people(*ids, name="x"):
    return pl.DataFrame({"id": ids, "name": [name] * len(ids)})


def mode_options(mode):
    return {"write_mode": mode, "keys": ["id"] if mode == "merge" else []}


def write(options, rows, key=None, file=None):
    with bind_sink("out", options).stage(Delivery(rows.lazy(), file, key or uuid4().hex)) as staged:
        staged.publish()
