"""Tells whether rows can be checked in pieces, as Dask and Spark would like to."""

from typing import Any

import polars as pl

from tailrace.rows import wording
from tailrace.rows.dtypes import schema_of
from tailrace.rows.faults import with_condition
from tailrace_contracts import Contract


def rules_span_rows(contract: Contract) -> bool:
    """Whether a rule may look at other rows than the one it judges, as a mean or a rank does."""
    schema, asked = schema_of(contract), list[pl.Expr]()

    class Listener(pl.LazyFrame):  # narwhals has no other way to give its translation.
        def select(self, *conditions: Any, **named: Any) -> pl.LazyFrame:
            asked.extend(conditions)
            return super().select(*conditions, **named)

    for rule in contract.rules:
        asker = wording.rule_of(contract, rule)
        with_condition(Listener(schema=schema), "holds", rule.expression, asker, alone=True)
    is_heard = len(asked) == len(contract.rules)
    return not (is_heard and all(it.meta.is_row_separable(schema=schema) for it in asked))
