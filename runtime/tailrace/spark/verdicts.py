"""Builds the Spark query that splits rows into the valid and the rejected, as polars would."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from operator import and_, or_
from typing import NamedTuple

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as f
from pyspark.sql import types as t

from tailrace.rows import wording
from tailrace.rows.headers import locate
from tailrace.rows.reading import Unconvertible
from tailrace.rows.reserved import PREFIX, ROW
from tailrace.spark import reading
from tailrace.spark.faults import breaches, with_condition
from tailrace_contracts import Contract, rejects_contract
from tailrace_contracts.expressions import columns_of
from tailrace_contracts.model import duplicate_code

REPEATS = f"{PREFIX}repeats"
_BAD = f"{PREFIX}bad"
_WHERE = "The data"
_AS_JSON = {"ignoreNullFields": "false"}


class Fault(NamedTuple):
    code: str
    applies: Column
    words: Column


def column(name: str) -> Column:
    """Whatever dots and backticks the name has."""
    return f.col(f"`{name.replace('`', '``')}`")


class Verdicts:
    def __init__(self, frame: DataFrame, contract: Contract) -> None:
        """`frame` has the number of each row in its last column."""
        self._contract = contract
        self._faults: list[Fault] = []  # In the order that decides a row's `reason_code`.
        self._cells = {f"{PREFIX}cells {n}": it for n, it in enumerate(frame.schema.fields[:-1])}
        self._frame = self._judge(self._read(frame.toDF(*self._cells, ROW)))

    def split(self) -> tuple[DataFrame, DataFrame]:
        """The valid rows and the rejects, each in order."""
        frame = self._frame.orderBy(ROW) if self._contract.unique else self._frame
        names = [it.name for it in self._contract.columns]
        kept_as = [it.name for it in rejects_contract(self._contract).columns]
        cells = (column(name).alias(field.name) for name, field in self._cells.items())
        rejects = frame.filter(column(_BAD)).select(
            *(column(name).alias(kept) for name, kept in zip(names, kept_as, strict=False)),
            f.coalesce(*(f.when(it.applies, it.code) for it in self._faults)).alias("reason_code"),
            f.array_join(self._words(), "; ").alias("reason"),
            f.to_json(f.struct(*cells), _AS_JSON).alias("raw"),
            f.lit(None).cast("string").alias("source_file"),
            column(ROW).alias("source_row"),
        )
        return frame.filter(~column(_BAD)).select(*map(column, names)), rejects

    def values(self) -> DataFrame:
        """Every row in the contract's types, whatever its verdict."""
        return self._frame.select(*(column(it.name) for it in self._contract.columns))

    def count_faults(self) -> list[tuple[str, int]]:
        words = self._frame.filter(column(_BAD)).select(f.explode(self._words()).alias("words"))
        return sorted((row[0], row[1]) for row in words.groupBy("words").count().collect())

    def _words(self) -> Column:
        return f.array_compact(f.array(*(f.when(it.applies, it.words) for it in self._faults)))

    def _read(self, frame: DataFrame) -> DataFrame:
        hidden, contract = list(self._cells), self._contract
        positions = locate([field.name for field in self._cells.values()], contract, _WHERE)
        values = []
        for wanted in contract.columns:
            name, shape = wanted.name, wanted.shape
            if name not in positions:
                values.append(reading.literal(wanted.default, shape).alias(name))
                continue
            field = self._cells[hidden[positions[name]]]
            cells = (column(hidden[positions[name]]), field.dataType, shape)
            try:
                values.append(reading.read(*cells).alias(name))
            except Unconvertible:
                dtype = field.dataType.simpleString()
                raise wording.unconvertible(_WHERE, dtype, field.name, contract, shape) from None
            value, unread = column(name), reading.is_unread(*cells)
            if not shape.nullable:
                self._add(wanted.missing_code, value.isNull() & ~unread, wording.missing(name))
            why = f.concat(f.lit(f"{name} "), reading.why_unread(*cells))
            self._faults.append(Fault(wanted.invalid_code, unread, why))
            for test, words in breaches(shape, name):
                self._add(wanted.invalid_code, test(value), words)
        return frame.select("*", *values)

    def _judge(self, frame: DataFrame) -> DataFrame:
        frame = self._with_rules(frame)
        bad = reduce(or_, (fault.applies for fault in self._faults), f.lit(False))
        frame = frame.withColumn(_BAD, f.coalesce(bad, f.lit(False)))
        # A row that is rejected anyway must not use up a key.
        frame = with_repeats(frame, self._contract.unique, ~column(_BAD))
        for number, names in enumerate(self._contract.unique):
            self._add(duplicate_code(names), column(REPEATS) == number, wording.repeated(names))
        return frame.withColumn(_BAD, column(_BAD) | column(REPEATS).isNotNull())

    def _with_rules(self, frame: DataFrame) -> DataFrame:
        """They neither see nor judge a cell that is invalid."""
        contract, of_cells = self._contract, [*self._faults]
        codes = {it.name: it.invalid_code for it in contract.columns}

        def is_invalid(*names: str) -> Column:
            wanted = {codes[name] for name in names}
            tests = (fault.applies for fault in of_cells if fault.code in wanted)
            return f.coalesce(reduce(or_, tests, f.lit(False)), f.lit(False))

        for number, rule in enumerate(contract.rules):
            holds = f"{PREFIX}rule {number}"
            kept = {it: f"{PREFIX}kept {it}" for it in columns_of(rule.expression) if it in codes}
            frame = frame.withColumns({kept[it]: column(it) for it in kept})
            frame = frame.withColumns({it: f.when(~is_invalid(it), column(it)) for it in kept})
            frame = with_condition(frame, holds, rule.expression, wording.rule_of(contract, rule))
            frame = frame.withColumns({it: column(kept[it]) for it in kept})
            self._add(rule.code, ~(column(holds) | is_invalid(*kept)), wording.broken(rule))
        return frame

    def _add(self, code: str, applies: Column, words: str) -> None:
        self._faults.append(Fault(code, applies, f.lit(words)))


def with_repeats(frame: DataFrame, keys: Sequence[Sequence[str]], competes: Column) -> DataFrame:
    """Add `REPEATS`: the number of the first key that a row shares with one of a lower `ROW`."""
    frame = frame.withColumn(REPEATS, f.lit(None).cast("int"))
    for number, names in enumerate(keys):
        has_key = reduce(and_, (column(name).isNotNull() for name in names))
        is_out = ~(competes & has_key & column(REPEATS).isNull())
        alone = f.when(is_out, column(ROW))  # Or all such rows would go to one executor.
        first = f.min(ROW).over(Window.partitionBy(alone, *map(column, names)))
        repeats = f.when(column(ROW) > first, number).otherwise(column(REPEATS))
        frame = frame.withColumn(REPEATS, repeats)
    return frame


def numbered(frame: DataFrame) -> DataFrame:
    """Evaluate a frame once, on the executors, and add the number of each row, from 1."""
    # This id has the partition in its high bits, and the position within that in its low 33.
    marked = frame.select("*", f.monotonically_increasing_id().alias(ROW)).localCheckpoint()
    partition = f.shiftright(ROW, 33)
    counts = dict(map(tuple, marked.groupBy(partition).count().collect()))
    shifts, before = [], 0
    for number in range(max(counts, default=0) + 1):
        shifts.append(before + 1 - (number << 33))
        before += counts.get(number, 0)
    table = f.from_json(f.lit(str(shifts)), t.ArrayType(t.LongType()))  # One call, however many.
    return marked.withColumn(ROW, column(ROW) + f.get(table, partition.cast("int")))
