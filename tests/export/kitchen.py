"""A pipeline with every type, rule and kind of wiring that contracts can hold."""

from datetime import UTC, date, datetime, time
from decimal import Decimal
from math import isfinite
from typing import Annotated, Literal
from uuid import UUID

import narwhals as nw
from annotated_types import Ge, Lt, MultipleOf, Predicate

from tailrace import (
    Alias,
    Data,
    Digits,
    Extract,
    FailureAction,
    Gate,
    Input,
    Load,
    Meta,
    Output,
    Pipeline,
    Rule,
    Transformation,
    Unique,
    Zone,
    callback,
)

IN_ORDER = Rule("SHIPS_FIRST", nw.col("ships") >= nw.col("day"), "it ships before it is ordered")


class Address(Data):
    country: Literal["NO", "012", "1e3", "null"]
    street: str | None = None


class Order(Data, version="2.1.0", key=("line", "no"), rules=[IN_ORDER, Unique("day", "slot")]):
    no: Annotated[int, Meta(gt=0, multiple_of=2, description="Größe: #1"), Alias("Order no")]
    line: Literal[1, 2, 10]
    token: Annotated[UUID, Unique()]
    code: Annotated[str, Meta(pattern="^A", min_length=2, max_length=9), Meta(pattern="Z$")]
    price: Annotated[
        Decimal, Digits(2, 30, "half_up"), Lt(Decimal("12345678901234567890.01")), MultipleOf(0.05)
    ] = Decimal("0.10")
    weight: Annotated[float, Meta(ge=0.1, le=1e20), Predicate(isfinite)]
    pieces: Annotated[int, Digits(0, rounding="half_even")] = 0
    gift: bool = False
    note: str | None = "null"
    day: Annotated[date, Ge(date(2020, 1, 1))]
    ships: date | None = None
    slot: Annotated[time, Ge(time(8, 30))]
    seen: Annotated[datetime, Ge(datetime(2020, 1, 1, tzinfo=UTC))]
    local: Annotated[datetime, Zone("Europe/Paris")]
    exact: Annotated[datetime, Meta(tz=True)]
    wall: Annotated[datetime, Meta(tz=False), Ge(datetime(2020, 1, 1))]
    tags: Annotated[list[Annotated[str, Meta(min_length=1)]], Meta(max_length=3)] = []
    home: Address
    stops: list[Address] | None


class Größe(Data, forbid_unknown_fields=True):
    """One size."""

    größe: float


class Split(Transformation):
    orders: Input[list[Order]]
    extra: Input[Order | None]
    kept: Output[Order]
    sizes: Output[Größe]


@Split.implementation("polars")
def split(orders, extra):
    return {"kept": orders, "sizes": orders.select(größe="weight")}


def decide(context) -> FailureAction:
    return FailureAction.retry()


async def tell(context) -> None:
    pass


class Kitchen(Pipeline, id="kitchen/../sink", version="3.1"):
    east: Extract[Order] = Extract(asset="east", maximum_attempts=4, retry_delay_seconds=1.5)
    west: Extract[Order] = Extract(asset="west", after=[east], gates=[Gate.rows(min=1)])
    geprüft = Split.step(
        orders=[east.valid, west.valid],
        on_failure=callback(decide, policy="warn", timeout_seconds=5),
        max_invalid_fraction=0.1,
    )
    kept = Load(input=geprüft.kept, asset="kept", idempotent=False)
    bad = Load(input=[east.invalid, geprüft.kept.invalid], asset="bad")

    callbacks = {"on_retry": tell, "on_success": tell}
