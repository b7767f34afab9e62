"""Tries users' conditions one at a time, since an error from polars does not say whose it is."""

from collections.abc import Generator, Iterable, Sequence
from contextlib import contextmanager

import polars as pl
from msgspec.structs import replace

from tailrace.assets.base import Scan
from tailrace.rows import wording
from tailrace.rows.dtypes import schema_of
from tailrace.rows.faults import unevaluable, with_condition
from tailrace.rows.verdicts import Verdicts
from tailrace_contracts import Contract, Gate, Rule
from tailrace_contracts.gates import ExpressionGate


def rehearse(contract: Contract, gates: Iterable[Gate]) -> None:
    """Raise for a rule or a gate that does not fit the contract's types, whatever the rows."""
    nothing = pl.LazyFrame(schema=schema_of(contract))
    conditions = [(wording.rule_of(contract, it), it.expression) for it in contract.rules]
    conditions += [
        (f"Gate {it.name!r}", it.condition) for it in gates if type(it) is ExpressionGate
    ]
    for asker, condition in conditions:
        query = with_condition(nothing, "holds", condition, asker, alone=True)
        if "python_udf" in query.explain(optimized=False):  # Planning runs none of a user's code.
            continue
        error = _error_in(query)
        if isinstance(error, pl.exceptions.SchemaError):  # Others may be for want of rows.
            raise unevaluable(asker, error)


@contextmanager
def naming_rule(scans: Sequence[Scan], contract: Contract) -> Generator[None]:
    """If checking these rows fails because of a rule, say which."""

    def error_with(*rules: Rule) -> Exception | None:
        return _error_in(Verdicts(scans, replace(contract, rules=rules)).judged)

    try:
        yield
    except pl.exceptions.PolarsError:
        if contract.rules and not error_with():
            for rule in contract.rules:
                if error := error_with(rule):
                    raise unevaluable(wording.rule_of(contract, rule), error) from None
        raise


def _error_in(query: pl.LazyFrame) -> Exception | None:
    try:
        query.sink_batches(lambda batch: None, engine="streaming")
    except Exception as error:  # A condition may call any function.
        return error
    return None
