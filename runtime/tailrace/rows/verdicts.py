"""Build the query that splits rows into the valid and the rejected.

Every row pays only for a yes or no. Codes, words and evidence are worked out after the split, on
the rejects alone, so the cells as read travel beside the typed values until then.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, cached_property, partial
from itertools import compress, groupby
from typing import NamedTuple, cast

import polars as pl

from tailrace.assets.base import Notation, Scan
from tailrace.rows import moments, numbers, reading, records, wording
from tailrace.rows.dtypes import dtype_of, literal, schema_of, struct_of
from tailrace.rows.faults import breaches, with_condition
from tailrace.rows.headers import locate
from tailrace.rows.reserved import FAULT, PREFIX, RAW, ROW, misfit
from tailrace.rows.streams import KEEP_BRANCHES
from tailrace_contracts import Column, Contract, rejects_contract
from tailrace_contracts.model import MALFORMED_ROW, duplicate_code

_FILE, _LAYOUT, _BAD = (f"{PREFIX}{name}" for name in ("file", "layout", "bad"))


class Fault(NamedTuple):
    code: str
    applies: pl.Expr
    words: str | Callable[[], pl.Expr]  # Words that depend on the cell are built when needed.

    def said(self) -> pl.Expr:
        words = pl.lit(self.words) if isinstance(self.words, str) else self.words()
        return pl.when(self.applies).then(words)


class Verdicts:
    def __init__(self, scans: Sequence[Scan], contract: Contract) -> None:
        self._contract = contract
        self._names = [column.name for column in contract.columns]
        self._layouts: list[_Layout] = []
        self.faults: list[Fault] = []  # In the order that decides a row's `reason_code`.
        scans = numbers.with_shared_commas([scan for scan in scans if not _is_void(scan)]) or [
            Scan(pl.LazyFrame(schema=schema_of(contract)))
        ]
        frames = []
        for _, alike in groupby(scans, lambda scan: (scan.frame.collect_schema(), scan.notation)):
            run = list(alike)
            frames.append(self._layout_of(run[0]).read(pl.concat(map(_placed, run))))
        frame = frames[0] if len(frames) == 1 else pl.concat(frames, how="diagonal")
        self._find_faults_in_cells()
        self.judged = self._judge(frame)

    def split(self) -> tuple[pl.LazyFrame, pl.LazyFrame]:
        valid = self.judged.filter(~pl.col(_BAD)).select(self._names)
        return valid, self.explained(self.judged.filter(_BAD))

    def valid_in(self, judged: pl.DataFrame) -> pl.DataFrame:
        bad, rows = judged[_BAD], judged[self._names]
        return rows.filter(~bad) if bad.any() else rows

    def rejected_in(self, judged: pl.DataFrame) -> pl.DataFrame:
        bad = judged[_BAD]
        return judged[bad.arg_true()] if bad.any() else judged.clear()

    def explained(self, rejected: pl.LazyFrame) -> pl.LazyFrame:
        schema = schema_of(rejects_contract(self._contract))
        return rejected.map_batches(partial(self._explain, schema), schema=schema, streamable=True)

    def values(self) -> pl.LazyFrame:
        """Every row in the contract's types, whatever its verdict."""
        return self.judged.select(self._names)

    def count_faults(self) -> list[tuple[str, int]]:
        """The words of each fault that occurs, and in how many rows."""
        each = pl.concat_list(fault.said() for fault in self.faults)
        words = self.judged.filter(_BAD).select(words=each.list.drop_nulls()).explode("words")
        counts = words.group_by("words").len().sort("words")
        return counts.collect(engine="streaming", optimizations=KEEP_BRANCHES).rows()

    def _explain(self, schema: pl.Schema, rejects: pl.DataFrame) -> pl.DataFrame:
        """A batch breaks few of a contract's many rules, and pays only for those."""
        if rejects.is_empty():
            return schema.to_frame()
        rejects = rejects.rechunk()  # Each piece would compile the regular expressions anew.
        occurs = (it.applies.any().alias(str(n)) for n, it in enumerate(self.faults))
        faults = list(compress(self.faults, _select(rejects, occurs).row(0)))
        codes = pl.coalesce(pl.when(it.applies).then(pl.lit(it.code)) for it in faults)
        each = pl.concat_str((it.said() for it in faults), separator="; ", ignore_nulls=True)
        evidence = [
            *self._values_of_rejects,
            codes.alias(f"{PREFIX}code"),
            pl.col(FAULT).fill_null(each),
            _copied(RAW).fill_null(self._as_json),
            pl.col(_FILE, ROW),
        ]
        explained = _select(rejects, evidence)
        explained.columns = schema.names()
        return explained

    @cached_property
    def _values_of_rejects(self) -> list[pl.Expr]:
        whole = pl.when(pl.col(FAULT).is_null())
        schema = schema_of(self._contract)
        return [whole.then(_copied(it) if schema[it] == pl.String else it) for it in schema]

    @cached_property
    def _as_json(self) -> pl.Expr:
        return self._by_layout([layout.as_json() for layout in self._layouts])

    def _why_unread(self, column: Column) -> pl.Expr:
        return self._by_layout([layout.why_unread(column) for layout in self._layouts])

    def _layout_of(self, scan: Scan) -> "_Layout":
        schema = scan.frame.collect_schema()
        for layout in self._layouts:
            if (layout.schema, layout.notation) == (schema, scan.notation):
                return layout
        self._layouts.append(_Layout(len(self._layouts), scan, self._contract))
        return self._layouts[-1]

    def _by_layout(self, values: Sequence[pl.Expr]) -> pl.Expr:
        if len(values) == 1:
            return values[0]
        return pl.coalesce(pl.when(pl.col(_LAYOUT) == n).then(it) for n, it in enumerate(values))

    def _find_faults_in_cells(self) -> None:
        self.faults.append(Fault(MALFORMED_ROW, pl.col(FAULT).is_not_null(), lambda: pl.col(FAULT)))
        for column in self._contract.columns:
            name, value, unread = column.name, pl.col(column.name), pl.col(_unread(column))
            if not column.shape.nullable:
                missing = value.is_null() & ~unread
                self.faults.append(Fault(column.missing_code, missing, wording.missing(name)))
            why = cache(partial(self._why_unread, column))
            self.faults.append(Fault(column.invalid_code, unread, why))
            for broken, words in breaches(value, column.shape, name):
                self.faults.append(Fault(column.invalid_code, broken, words))

    def _judge(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        for number, rule in enumerate(self._contract.rules):
            holds = f"{PREFIX}rule {number}"
            asker = f"Rule {rule.code!r} of {self._contract.name}"
            frame = with_condition(frame, holds, rule.expression, asker)
            self.faults.append(Fault(rule.code, ~pl.col(holds), wording.broken(rule)))
        bad = pl.any_horizontal(fault.applies for fault in self.faults).fill_null(False)
        frame = frame.with_columns(bad.alias(_BAD))
        for number, names in enumerate(self._contract.unique):
            # A row that is rejected anyway must not use up a key.
            competes = ~pl.col(_BAD) & pl.all_horizontal(pl.col(names).is_not_null())
            key = pl.when(competes).then(pl.struct(names) if len(names) > 1 else pl.col(names))
            repeats = pl.col(f"{PREFIX}repeats {number}")
            frame = frame.with_columns(
                (competes & ~key.is_first_distinct()).alias(f"{PREFIX}repeats {number}")
            )
            frame = frame.with_columns(pl.col(_BAD) | repeats)
            self.faults.append(Fault(duplicate_code(names), repeats, wording.repeated(names)))
        return frame


class _Layout:
    """How to read the scans that share a schema and a notation."""

    def __init__(self, number: int, scan: Scan, contract: Contract) -> None:
        self.schema = scan.frame.collect_schema()
        self.notation: Notation | None = scan.notation
        self._number, self._contract = number, contract
        self._where = scan.file or "The data"
        names = [name for name in self.schema if not name.startswith(PREFIX)]
        self._hidden = {name: f"{PREFIX}cells {number} {n}" for n, name in enumerate(names)}
        self._sources = {it: names[n] for it, n in locate(names, contract, self._where).items()}

    def read(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        """Add each of the contract's columns, and beside it where its cell could not be read."""
        frame = frame.rename(self._hidden).with_columns(
            pl.lit(self._number).alias(_LAYOUT),
            *(pl.lit(None, pl.String).alias(it) for it in (FAULT, RAW) if it not in self.schema),
        )
        plans = [list(self._stages(column)) for column in self._contract.columns]
        for stage in range(max(map(len, plans))):
            frame = frame.with_columns(plan[stage] for plan in plans if stage < len(plan))
        return frame

    def _stages(self, column: Column) -> Iterator[pl.Expr]:
        """Expressions to add one after another, so that each result is computed once."""
        name, shape, unread = column.name, column.shape, _unread(column)
        if name not in self._sources:
            yield literal(column.default, shape).alias(name)
            yield pl.lit(False).alias(unread)
            return
        source = self._sources[name]
        cells, dtype, notation = pl.col(self._hidden[source]), self.schema[source], self.notation
        value = pl.col(name)
        misfits = pl.col(misfit(name)) if misfit(name) in self.schema else pl.lit(False)
        if (shape.item or shape.fields) and reading.is_text(dtype):
            decoded = f"{PREFIX}decoded {name}"
            yield records.from_json_text(cells, shape).alias(decoded)
            misfits = reading.is_unread(cells, pl.col(decoded), dtype, shape, notation)
            cells, dtype = pl.col(decoded), dtype_of(shape, as_text=True)
            notation = Notation(exact=True)
        try:
            first, finish = reading.read(cells, dtype, shape, notation)
        except reading.Unconvertible:
            raise wording.unconvertible(self._where, dtype, source, self._contract, shape) from None
        yield first.alias(name)
        yield finish(value).alias(name)
        yield (misfits | reading.is_unread(cells, value, dtype, shape, notation)).alias(unread)
        if not (column.required or shape.nullable) and self.notation and not self.notation.exact:
            blank = value.is_null() & ~pl.col(unread)
            yield pl.when(blank).then(literal(column.default, shape)).otherwise(value).alias(name)

    def why_unread(self, column: Column) -> pl.Expr:
        if (source := self._sources.get(column.name)) is None:
            return pl.lit(None, pl.String)
        cells = pl.col(self._hidden[source])
        return reading.why_unread(cells, self.schema[source], column, self.notation)

    def as_json(self) -> pl.Expr:
        cells = {
            name: _printable(pl.col(it), self.schema[name]) for name, it in self._hidden.items()
        }
        as_they_are = struct_of(cells).struct.json_encode()
        # JSON would show these as null, so a row that has one spells their like as text.
        odd, spelt = [], dict(cells)
        for name, cell in cells.items():
            if self.schema[name].is_float():
                odd.append(~cell.is_finite())
                spelt[name] = cell.cast(pl.String)
            elif isinstance(self.schema[name], pl.Date | pl.Datetime):
                ticks = pl.col(self._hidden[name]).to_physical()
                odd.append(cell.is_null() & ticks.is_not_null())
                spelt[name] = _moments_as_text(pl.col(self._hidden[name]), self.schema[name])
        if not odd:
            return as_they_are
        as_text = struct_of(spelt).struct.json_encode()
        return pl.when(pl.any_horizontal(odd)).then(as_text).otherwise(as_they_are)


def _select(batch: pl.DataFrame, columns: Iterable[pl.Expr]) -> pl.DataFrame:
    # This runs on a thread of the streaming engine, which must not wait for itself.
    return batch.lazy().select(columns).collect(engine="in-memory", optimizations=KEEP_BRANCHES)


def _copied(name: str) -> pl.Expr:
    """Or each reject that waits for the writer keeps the text of its whole batch in memory."""
    return pl.col(name) + ""


def _printable(cells: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """polars cannot write bytes, Python objects or the end of time as JSON."""
    if dtype == pl.Binary:
        return cells.bin.encode("hex")
    if "Binary" in str(dtype) or dtype == pl.Object:
        return pl.lit(f"<{dtype}>")
    if dtype.is_nested():
        return _moments_as_text(cells, dtype)
    return moments.in_calendar(cells, dtype)


def _moments_as_text(cells: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """At any depth. One that is beyond the calendar is given as its number of ticks."""
    if not (dtype.is_nested() or isinstance(dtype, pl.Date | pl.Datetime)):
        return cells
    if isinstance(dtype, pl.List | pl.Array):
        inner = cast("pl.DataType", dtype.inner)
        return cells.cast(pl.List(inner)).list.eval(_moments_as_text(pl.element(), inner))
    if isinstance(dtype, pl.Struct):
        kinds = pl.Schema(dtype.to_schema()).items()
        fields = {name: _moments_as_text(cells.struct[name], kind) for name, kind in kinds}
        return pl.when(cells.is_not_null()).then(struct_of(fields))
    text = moments.in_calendar(cells, dtype).cast(pl.String)
    return text.fill_null(cells.to_physical().cast(pl.String))


def _unread(column: Column) -> str:
    return f"{PREFIX}unread {column.name}"


def _is_void(scan: Scan) -> bool:
    """A frame with no columns at all is how many programs say "no rows"."""
    return not scan.frame.collect_schema()


def _placed(scan: Scan) -> pl.LazyFrame:
    frame = scan.frame
    if ROW not in frame.collect_schema():
        frame = frame.with_row_index(ROW, scan.first_row)
    return frame.with_columns(pl.col(ROW).cast(pl.Int64), pl.lit(scan.file, pl.String).alias(_FILE))
