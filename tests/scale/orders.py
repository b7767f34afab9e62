"""One pipeline that every back end must take through the same outputs, rejects and callbacks."""

from datetime import date, datetime
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Literal

import narwhals as nw
import polars as pl

from tailrace import (
    Data,
    Digits,
    Extract,
    Gate,
    Input,
    Load,
    Meta,
    Output,
    Pipeline,
    Profile,
    Rule,
    Transformation,
    TransientError,
    Zone,
    current,
)
from tailrace.testing import CallbackRecorder


class Order(Data, key="id"):
    id: Annotated[int, Meta(gt=0)]
    email: str
    cents: int
    kind: Literal["web", "shop"]
    placed: Annotated[datetime, Zone("Europe/Paris")]
    due: date | None


class Priced(Data, key="email", rules=[Rule("DEAR", nw.col("price") < 100)]):
    id: int
    email: Annotated[str, Meta(pattern=r"^\S+@\S+$")]
    price: Annotated[Decimal, Digits(2)]
    placed: Annotated[datetime, Zone("Europe/Paris")]
    due: date | None


class Price(Transformation):
    orders: Input[Order]
    result: Output[Priced]


def fail_at_first():
    if current().attempt == 1:
        raise TransientError("not yet")


@Price.implementation("polars")
def price(orders: pl.LazyFrame) -> pl.LazyFrame:
    fail_at_first()
    return orders.select("id", "email", "placed", "due", price=pl.col("cents") / 100)


@Price.implementation("pyspark")
def price_on_spark(orders):
    fail_at_first()
    return orders.select("id", "email", "placed", "due", (orders.cents / 100).alias("price"))


def heard(context):
    pass


HOOKS = """before_pipeline on_start on_success after_pipeline before_step after_step on_retry
    after_read after_transform on_transformation_failure on_invalid_data on_quarantine
    after_write"""


def orders_pipeline(*, partitioned):
    class Orders(Pipeline):
        raw: Extract[Order] = Extract(asset="orders", partitioned=partitioned)
        priced = Price.step(
            orders=raw.valid,
            partitioned=partitioned,
            maximum_attempts=2,
            gates=[Gate.rows(min=4), Gate.expression("takings", nw.col("price").sum() > 20)],
        )
        curated = Load(input=priced.result, asset="curated")
        unread = Load(input=raw.invalid, asset="unread")
        unpriced = Load(input=priced.result.invalid, asset="unpriced")
        callbacks = dict.fromkeys(HOOKS.split(), heard)

    return Orders


FILES = {
    "a.csv": """1,ann@example.com,1250,web,2026-01-05T10:00:00,2026-02-01
2,not an address,300,shop,2026-07-05T10:00:00,
x,bad@example.com,1,web,2026-01-05T10:00:00,
3,bob@example.com,725,shop,1970-01-01T00:30:00,
""",
    "b.csv": "",
    "c.csv": """4,cy@example.com,25000,web,2026-01-06T10:00:00,
5,dee@example.com,50,post,2026-01-06T10:00:00,
6,eve@example.com,475,web,2026-07-06T23:59:59.5,1500-01-01
7,ann@example.com,100,web,2026-01-07T10:00:00,
8,fay@example.com,200,shop,2026-01-08T10:00:00,
""",
}


def profile_for(name, settings):
    folder = Path("incoming")
    if not folder.exists():
        folder.mkdir()
        for file, lines in FILES.items():
            (folder / file).write_text(f"id,email,cents,kind,placed,due\n{lines}")
    assets = {
        "orders": {"plugin": "csv", "path": "incoming/"},
        "curated": {"plugin": "parquet", "path": f"{name}/curated/"},
        "unread": {"plugin": "parquet", "path": f"{name}/unread/"},
        "unpriced": {"plugin": "parquet", "path": f"{name}/unpriced"},  # One file.
    }
    profile = Profile(state=f"{name}/state", execution={"max_concurrency": 1}, assets=assets)
    return profile.replace(**settings)


def outcome_of(name, settings, *, partitioned=False):
    with CallbackRecorder() as recorder:
        pipeline = orders_pipeline(partitioned=partitioned)
        result = pipeline.run(profile=profile_for(name, settings), run_id="r")
    tables = {it: pl.read_parquet(Path(name, it)) for it in ("curated", "unread", "unpriced")}
    # Each engine has its own way to write values as JSON.
    tables["unpriced"] = tables["unpriced"].with_columns(pl.col("raw").str.json_path_match("$.id"))
    return {
        "tables": {name: (table.schema, table.rows()) for name, table in tables.items()},
        "callbacks": recorder.calls,
        "events": [event.event_id for event in result.events if "teardown" not in event.type],
        "counts": {
            step: (rows.valid_count, rows.reasons, rows.examples)
            for step, outputs in result.rows.items()
            for rows in outputs.values()
        },
    }
