"""Default settings: checkpoints on, and nothing declared about the file's spelling."""

from datetime import date
from typing import Annotated

import polars as pl
from by_hand import CURATED, OUT, QUARANTINE, SCORE_NAMES, SOURCE, normalized, print_counts

from tailrace import Data, Extract, Input, Load, Meta, Output, Pipeline, Profile, Transformation

Scores = type(Data)("Scores", (Data,), {"__annotations__": dict.fromkeys(SCORE_NAMES, int)})


class RawCustomer(Scores):
    customer_id: Annotated[int, Meta(gt=0)]
    first_name: str
    last_name: str
    email: str
    signup_date: date
    balance: float


class Customer(Scores):
    customer_id: Annotated[int, Meta(gt=0)]
    full_name: str
    email: str
    signup_date: date
    balance: float


class Normalize(Transformation):
    customers: Input[RawCustomer]
    result: Output[Customer]


@Normalize.implementation("polars")
def normalize(customers: pl.LazyFrame) -> pl.LazyFrame:
    return normalized(customers)


class Customers(Pipeline):
    raw: Extract[RawCustomer] = Extract(asset="customers")
    tidy = Normalize.step(customers=raw.valid)
    curated: Load[Customer] = Load(input=tidy.result, asset="curated")
    quarantine = Load(input=raw.invalid, asset="quarantine")


plugin = {".gz": "csv", ".xlsx": "excel"}.get(SOURCE.suffix, SOURCE.suffix[1:])
assets = {
    "customers": {"plugin": plugin, "path": SOURCE},
    "curated": {"plugin": "parquet", "path": CURATED},
    "quarantine": {"plugin": "parquet", "path": QUARANTINE},
}
Customers.run(profile=Profile(state=str(OUT / "state"), assets=assets))
print_counts()
