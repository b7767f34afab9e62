"""Read customers from a CSV file, publish the good rows, and quarantine the rest.

Run it with `tailrace run examples/customers/pipeline.py`.
"""

from datetime import date
from pathlib import Path
from typing import Annotated

import polars as pl

from tailrace import (
    Data,
    Extract,
    Input,
    Load,
    Meta,
    NotificationClient,
    Output,
    Pipeline,
    Profile,
    Resource,
    Transformation,
)
from tailrace.callbacks import (
    FailureAction,
    InvalidDataAction,
    InvalidDataContext,
    PipelineFailureContext,
    PipelineSuccessContext,
    ReadFailureContext,
    RetryContext,
    TransformationFailureContext,
    WriteFailureContext,
)

# What the rows must look like.

CustomerId = Annotated[int, Meta(gt=0)]


class RawCustomer(Data):
    customer_id: CustomerId
    first_name: str
    last_name: str
    email: str
    signup_date: date
    balance: float


class Customer(Data):
    customer_id: CustomerId
    full_name: str
    email: str
    signup_date: date
    balance: float


# What is done to them.


class Normalize(Transformation):
    customers: Input[RawCustomer]
    result: Output[Customer]


@Normalize.implementation("polars")
def normalize(customers: pl.LazyFrame) -> pl.LazyFrame:
    return customers.select(
        "customer_id",
        pl.concat_str("first_name", "last_name", separator=" ").alias("full_name"),
        pl.col("email").str.to_lowercase(),
        "signup_date",
        "balance",
    )


# Who is told, and who decides. Resources arrive by annotation, or as attributes of the context.


def route_rejects(context: InvalidDataContext) -> InvalidDataAction:
    if context.invalid_count > context.valid_count:
        return InvalidDataAction.fail()
    return InvalidDataAction.quarantine(binding="quarantine")


def retry_if_network(context: ReadFailureContext) -> FailureAction:
    if context.failure_category == "transient-network":
        return FailureAction.retry()
    return FailureAction.fail()


async def alert_and_decide(context: TransformationFailureContext) -> FailureAction:
    await context.notifications.send(
        "alerts", f"{context.transformation_id} raised {context.error.type}"
    )
    return FailureAction.retry() if context.retryable else FailureAction.fail()


def announce_retry(context: RetryContext) -> None:
    print(
        f"{context.step_id}: attempt {context.next_attempt} of {context.maximum_attempts} is next"
    )


async def alert_on_write(context: WriteFailureContext, chat: Resource[NotificationClient]) -> None:
    await chat.send("operations", f"{context.sink_id} was not written ({context.diagnostic_code})")


async def count_success(context: PipelineSuccessContext) -> None:
    await context.metrics.publish("pipeline.completed", tags={"profile": context.profile_name})


async def page(context: PipelineFailureContext, chat: Resource[NotificationClient]) -> None:
    await chat.send("alerts", f"Run {context.run_id} failed at {', '.join(context.failed_steps)}")


# How it fits together.


class Customers(Pipeline):
    raw: Extract[RawCustomer] = Extract(
        asset="customers", on_invalid_data=route_rejects, on_read_failure=retry_if_network
    )
    normalized = Normalize.step(
        customers=raw.valid, on_failure=alert_and_decide, on_retry=announce_retry
    )
    curated: Load[Customer] = Load(
        input=normalized.result, asset="curated", on_write_failure=alert_on_write
    )
    quarantine = Load(input=raw.invalid, asset="quarantine")

    callbacks = {"on_success": count_success, "on_failure": page}


# Where it runs.

local = Profile(
    name="local",
    execution={"maximum_attempts": 3, "retry_delay_seconds": 2},
    assets={
        "customers": {"plugin": "csv", "path": Path(__file__).with_name("customers.csv")},
        "curated": {"plugin": "parquet", "path": "out/curated.parquet", "write_mode": "overwrite"},
        "quarantine": {"plugin": "parquet", "path": "out/quarantine/", "write_mode": "overwrite"},
    },
    resources={
        "notifications": {"provider": "console-notifications"},
        "metrics": {"provider": "in-memory-metrics"},
    },
)
