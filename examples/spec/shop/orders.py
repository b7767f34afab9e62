"""Callables as they are written for Airflow: each names the context keys that it wants."""

from typing import Any


def count(params: dict[str, int]) -> int:
    return params["orders"]


def choose(ti: Any, threshold: int) -> str:
    return "busy" if ti.xcom_pull("count") >= threshold else "quiet"


def report(ti: Any, ds: str) -> None:
    print(f"{ds}: {ti.xcom_pull('count')} orders")
