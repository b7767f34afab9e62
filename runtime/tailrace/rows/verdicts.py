"""Build the query that splits rows into the valid and the rejected.

Every row pays only for a yes or no. Codes, words and evidence are worked out after the split, on
the rejects alone, so the cells as read travel beside the typed values until then.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, cached_property, lru_cache, partial
from itertools import compress, groupby
from operator import itemgetter
from typing import NamedTuple

import polars as pl

from tailrace.assets.base import Scan
from tailrace.rows import numbers, wording
from tailrace.rows.dtypes import schema_of
from tailrace.rows.faults import breaches, with_rules
from tailrace.rows.layouts import LAYOUT, Form, Layout, unread_flag
from tailrace.rows.reserved import FAULT, PREFIX, RAW, ROW
from tailrace.rows.streams import KEEP_BRANCHES, chained
from tailrace_contracts import Contract, rejects_contract
from tailrace_contracts.model import MALFORMED_ROW, duplicate_code

_FILE, _BAD = f"{PREFIX}file", f"{PREFIX}bad"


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
        # A frame with no columns at all is how many programs say "no rows".
        found = [(scan, schema) for scan in scans if (schema := scan.frame.collect_schema())]
        if not found:
            found = [(Scan(pl.LazyFrame(schema=(own := schema_of(contract)))), own)]
        scans = numbers.with_shared_commas([scan for scan, _ in found])
        forms = [*map(Form.of, scans, (schema for _, schema in found))]
        self._cells = cells = _cells(contract, *dict.fromkeys(forms))
        self.faults = [*cells.faults]  # In the order that decides a row's `reason_code`.
        frames = [
            cells.layouts[form].read(chained([_placed(scan, form) for _, scan in alike]))
            for form, alike in groupby(zip(forms, scans, strict=True), itemgetter(0))
        ]
        self.judged = self._judge(chained(frames))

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
        return rejected.map_batches(self._explain, schema=self._cells.of_rejects, streamable=True)

    def values(self) -> pl.LazyFrame:
        """Every row in the contract's types, whatever its verdict."""
        return self.judged.select(self._names)

    def count_faults(self) -> list[tuple[str, int]]:
        """The words of each fault that occurs, and in how many rows."""
        each = pl.concat_list(fault.said() for fault in self.faults)
        words = self.judged.filter(_BAD).select(words=each.list.drop_nulls()).explode("words")
        counts = words.group_by("words").len().sort("words")
        return counts.collect(engine="streaming", optimizations=KEEP_BRANCHES).rows()

    def _explain(self, rejects: pl.DataFrame) -> pl.DataFrame:
        """A batch breaks few of a contract's many rules, and pays only for those."""
        schema = self._cells.of_rejects
        if rejects.is_empty():
            return schema.to_frame()
        rejects = rejects.rechunk()  # Each piece would compile the regular expressions anew.
        occurs = (it.applies.any().alias(str(n)) for n, it in enumerate(self.faults))
        faults = list(compress(self.faults, _select(rejects, occurs).row(0)))
        codes = pl.coalesce(pl.when(it.applies).then(pl.lit(it.code)) for it in faults)
        each = pl.concat_str((it.said() for it in faults), separator="; ", ignore_nulls=True)
        evidence = [
            *self._cells.values_of_rejects,
            codes.alias(f"{PREFIX}code"),
            pl.col(FAULT).fill_null(each),
            self._cells.as_json,
            pl.col(_FILE, ROW),
        ]
        explained = _select(rejects, evidence)
        explained.columns = schema.names()
        return explained

    def _judge(self, frame: pl.LazyFrame) -> pl.LazyFrame:
        tests = [(fault.code, fault.applies) for fault in self.faults]
        frame, broken, doubts = with_rules(frame, self._contract, tests)
        for rule, applies in zip(self._contract.rules, broken, strict=True):
            self.faults.append(Fault(rule.code, applies, wording.broken(rule)))
        bad = pl.any_horizontal(*doubts, *broken).fill_null(False)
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


class _Cells:
    """What is asked of each cell in scans of these forms."""

    def __init__(self, contract: Contract, *forms: Form) -> None:
        self._contract = contract
        self.layouts = {form: Layout(n, form, contract) for n, form in enumerate(forms)}
        self.faults = [*self._faults()]
        self.of_rejects = schema_of(rejects_contract(contract))

    @cached_property
    def values_of_rejects(self) -> list[pl.Expr]:
        whole = pl.when(pl.col(FAULT).is_null())
        schema = schema_of(self._contract)
        return [whole.then(_copied(it) if schema[it] == pl.String else it) for it in schema]

    @cached_property
    def as_json(self) -> pl.Expr:
        return _copied(RAW).fill_null(self._by_layout(Layout.as_json))

    def _faults(self) -> Iterator[Fault]:
        yield Fault(MALFORMED_ROW, pl.col(FAULT).is_not_null(), lambda: pl.col(FAULT))
        for column in self._contract.columns:
            name, value, unread = column.name, pl.col(column.name), pl.col(unread_flag(column))
            if not column.shape.nullable:
                yield Fault(column.missing_code, value.is_null() & ~unread, wording.missing(name))
            why = partial(self._by_layout, partial(Layout.why_unread, column=column))
            yield Fault(column.invalid_code, unread, cache(why))
            for broken, words in breaches(value, column.shape, name):
                yield Fault(column.invalid_code, broken, words)

    def _by_layout(self, value_in: Callable[[Layout], pl.Expr]) -> pl.Expr:
        values = [*map(value_in, self.layouts.values())]
        if len(values) == 1:
            return values[0]
        return pl.coalesce(pl.when(pl.col(LAYOUT) == n).then(it) for n, it in enumerate(values))


_cells = lru_cache(maxsize=32)(_Cells)  # A stream asks the same of every batch.


def _select(batch: pl.DataFrame, columns: Iterable[pl.Expr]) -> pl.DataFrame:
    # This runs on a thread of the streaming engine, which must not wait for itself.
    return batch.lazy().select(columns).collect(engine="in-memory", optimizations=KEEP_BRANCHES)


def _copied(name: str) -> pl.Expr:
    """Or each reject that waits for the writer keeps the text of its whole batch in memory."""
    return pl.col(name) + ""


def _placed(scan: Scan, form: Form) -> pl.LazyFrame:
    frame = scan.frame
    if ROW not in dict(form.columns):
        frame = frame.with_row_index(ROW, scan.first_row)
    return frame.with_columns(pl.col(ROW).cast(pl.Int64), pl.lit(scan.file, pl.String).alias(_FILE))
