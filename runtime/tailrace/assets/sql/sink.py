"""Load a table in one transaction. Staging is all of it but the commit."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from tailrace.assets.base import Delivery, Order, Sink, Staged
from tailrace.assets.sql.database import (
    Database,
    Query,
    Table,
    Transaction,
    dropped_rows,
    listed,
    quote,
)
from tailrace.assets.writing import (
    ALREADY_PUBLISHED,
    AssetOptions,
    Ready,
    check_keys,
    occupied,
    require_columns,
)
from tailrace.errors import PermanentError, suggest

if TYPE_CHECKING:
    import polars as pl

_INCOMING = Table("tailrace_incoming")
_EVERY_ROW = Query("TRUE", {})


class SqlSink(Sink):
    idempotent = True

    def __init__(
        self,
        database: Database,
        table: Table,
        options: AssetOptions,
        part: Query | None,
        partition_by: Sequence[str],
    ) -> None:
        self._database = database
        self._table = table
        self._markers = Table("tailrace_loads", table.schema)
        self._options = options
        self._part, self._partition_by = part, partition_by
        self.write_mode = options.write_mode

    @property
    def location(self) -> str:
        return self._database.locate(self._table)

    @contextmanager
    def stage(self, delivery: Delivery) -> Iterator[Staged]:
        check_keys(delivery.frame, self._options.keys, self.location)
        require_columns(delivery.frame, self._partition_by, "partition_by", self.location)
        with self._database.begin(self.location, write=True) as transaction:
            transaction.lock(self._table)
            held = transaction.columns(self._table)
            if not held:
                self._forget_deliveries(transaction)
            # In every mode, since repeating an overwrite or a merge would undo any load since.
            if not self._mark(transaction, delivery.key):
                yield ALREADY_PUBLISHED
                return
            if held:
                self._fill(transaction, held, delivery)
            else:
                self._create(transaction, delivery.frame)
            if self._part:
                self._refuse_strays(transaction, self._part, delivery.frame)
            yield Ready(transaction.commit)

    def _mark(self, transaction: Transaction, key: str) -> bool:
        """Note the delivery beside its rows. False if it was committed before."""
        if not transaction.columns(self._markers):
            transaction.lock(self._markers)
            transaction.execute(
                f"CREATE TABLE IF NOT EXISTS {self._markers} (table_name TEXT NOT NULL, "
                "delivery TEXT NOT NULL, loaded_at TIMESTAMP NOT NULL DEFAULT CURRENT_TIMESTAMP, "
                "PRIMARY KEY (table_name, delivery))"
            )
        at = transaction.parameter
        insert = (
            f"INSERT INTO {self._markers} (table_name, delivery) VALUES ({at}1, {at}2) "
            "ON CONFLICT DO NOTHING RETURNING 1"
        )
        return bool(transaction.execute(insert, self._table.name, key))

    def _forget_deliveries(self, transaction: Transaction) -> None:
        if transaction.columns(self._markers):
            delete = f"DELETE FROM {self._markers} WHERE table_name = {transaction.parameter}1"
            transaction.execute(delete, self._table.name)

    def _create(self, transaction: Transaction, rows: pl.LazyFrame) -> None:
        schema = rows.collect_schema()
        parts = [f"{quote(name)} {transaction.column_type(kind)}" for name, kind in schema.items()]
        if keys := self._options.keys:
            parts.append(f"PRIMARY KEY ({listed(keys)})")
        transaction.execute(f"CREATE TABLE {self._table} ({', '.join(parts)})")
        transaction.copy_in(self._table, rows)

    def _fill(self, transaction: Transaction, held: list[str], delivery: Delivery) -> None:
        table, rows = self._table, delivery.frame
        if self.write_mode == "error" and self._has_rows(transaction):
            raise occupied(self.location)
        for name in rows.collect_schema():
            if transaction.fold(name) not in map(transaction.fold, held):
                raise PermanentError(
                    f"Cannot write {self.location}: it has no column {name!r}. Add the column, "
                    f"change the contract, or drop the table. {suggest(name, held)}"
                )
        if (lossy := transaction.lossy_column(table, rows)) is not None:
            raise PermanentError(
                f"Cannot write {self.location}: the type of its column {lossy!r} would round or "
                "change some of the values. Change the column's type, or convert them in a step."
            )
        if self.write_mode == "overwrite":
            self._delete(transaction, _EVERY_ROW)
        elif self._part:
            self._delete(transaction, self._part)
        elif self._partition_by:
            self._delete_partitions(transaction, rows)
        if self.write_mode == "merge":
            self._merge(transaction, rows, delivery.order)
        else:
            transaction.copy_in(table, rows)

    def _has_rows(self, transaction: Transaction, where: Query = _EVERY_ROW) -> bool:
        return bool(self._run(transaction, "SELECT 1", where, "LIMIT 1"))

    def _run(self, transaction: Transaction, verb: str, where: Query, rest: str = "") -> list[Any]:
        text = f"{verb} FROM {self._table} WHERE {where.text} {rest}"
        return transaction.run(where._replace(text=text))

    def _delete(self, transaction: Transaction, where: Query) -> None:
        dependants = transaction.cascades(self._table)
        if dependants and self._has_rows(transaction, where):
            raise PermanentError(
                f"Cannot overwrite {self.location}: through a foreign key, deleting its rows "
                f"would also delete or change rows of {dependants[0]}. Use write_mode 'merge'."
            )
        # Unlike DROP and TRUNCATE, this keeps the grants, and lets readers see the old rows.
        self._run(transaction, "DELETE", where)
        if self._has_rows(transaction, where):
            raise PermanentError(
                f"Cannot overwrite {self.location}: a trigger or a rule keeps its old rows "
                "from being deleted. Use write_mode 'merge'."
            )

    def _delete_partitions(self, transaction: Transaction, rows: pl.LazyFrame) -> None:
        """Those that the rows fall in. A null is a value like any other."""
        import polars as pl

        partitions = rows.select(map(pl.col, self._partition_by)).unique().collect()
        self._copy_aside(transaction, partitions.lazy(), self._partition_by)
        # One statement for each pattern of nulls, so that each can use an index.
        for nulls in partitions.select(pl.all().is_null()).unique().iter_rows(named=True):
            tests = [f"{quote(name)} IS NULL" for name in nulls if nulls[name]]
            if known := listed([name for name in nulls if not nulls[name]]):
                alike = " AND ".join(tests) or "TRUE"
                tests.append(f"({known}) IN (SELECT {known} FROM {_INCOMING} WHERE {alike})")
            self._delete(transaction, Query(" AND ".join(tests), {}))

    def _refuse_strays(self, transaction: Transaction, part: Query, rows: pl.LazyFrame) -> None:
        """The next load of this part would not replace them, but add them again."""
        import polars as pl

        ((within,),) = self._run(transaction, "SELECT count(*)", part)
        if (strays := rows.select(pl.len()).collect().item() - within) > 0:
            raise PermanentError(
                f"Cannot write {self.location}: the asset's 'where' does not hold for {strays:,} "
                "of the rows. Leave those out in a step, or correct the condition."
            )

    def _copy_aside(
        self, transaction: Transaction, rows: pl.LazyFrame, keys: Sequence[str]
    ) -> None:
        """To a temporary table, where their keys compare equal to those that are held."""
        import polars as pl

        table, schema = self._table, rows.collect_schema()
        columns = listed(schema.names())
        transaction.execute(
            f"CREATE TEMPORARY TABLE {_INCOMING} AS SELECT {columns} FROM {table} LIMIT 0"
        )
        transaction.copy_in(_INCOMING, rows)
        kinds = pl.Schema({key: schema[key] for key in keys})
        transaction.match_keys(table, _INCOMING, kinds, unique=self.write_mode == "merge")
        transaction.execute(f"ANALYZE {_INCOMING}")

    def _merge(self, transaction: Transaction, rows: pl.LazyFrame, order: Order | None) -> None:
        """An update and an insert: unlike ON CONFLICT, they need no unique index on the keys."""
        table, keys, columns = self._table, self._options.keys, rows.collect_schema().names()
        self._copy_aside(transaction, rows, keys)
        self._refuse_alike_keys(transaction, rows.collect_schema())
        same_key = " AND ".join(f"held.{key} = fresh.{key}" for key in map(quote, keys))
        if order:
            self._drop_older(transaction, same_key, order.column, rows.collect_schema())
        others, written = [quote(column) for column in columns if column not in keys], 0

        def missing(same: str) -> str:
            join = f"{_INCOMING} AS fresh LEFT JOIN {table} AS held ON {same}"
            return f"SELECT fresh.* FROM {join} WHERE held.{quote(keys[0])} IS NULL"

        if others:
            changes = ", ".join(f"{column} = fresh.{column}" for column in others)
            update = f"AS held SET {changes} FROM {_INCOMING} AS fresh WHERE {same_key}"
            written += transaction.change("UPDATE", table, update)
        insert = f"({listed(columns)}) {transaction.overriding} {missing(same_key)}"
        written += transaction.change("INSERT INTO", table, insert)

        # A count that is off proves nothing: a trigger may skip the updates that change nothing.
        is_off = transaction.execute(f"SELECT count(*) FROM {_INCOMING}") != [(written,)]
        same_row = " AND ".join([same_key, *map(_same_text, others if is_off else ())])
        # With LIMIT, PostgreSQL would expect an early find, and choose a quadratic loop.
        if transaction.execute(f"SELECT count(*) FROM ({missing(same_row)}) AS lost") != [(0,)]:
            raise dropped_rows(self.location)

    def _refuse_alike_keys(self, transaction: Transaction, schema: pl.Schema) -> None:
        """Texts that differ may be one key to the table."""
        keys = self._options.keys
        if all(schema[key].is_numeric() or schema[key].is_temporal() for key in keys):
            return
        # A union compares as its first part does. In SQLite, the copy has lost its collations.
        distinct = (
            f"SELECT {listed(keys)} FROM {self._table} WHERE FALSE "
            f"UNION SELECT {listed(keys)} FROM {_INCOMING}"
        )
        ((repeats,),) = transaction.execute(
            f"SELECT (SELECT count(*) FROM {_INCOMING}) - count(*) FROM ({distinct}) AS distinctive"
        )
        if repeats:
            raise PermanentError(
                f"Cannot merge into {self.location}: in {repeats:,} of the rows the key "
                f"({', '.join(keys)}) repeats another as the table compares them, such as without "
                "regard to case. Give each key one spelling in a step."
            )

    def _drop_older(
        self, transaction: Transaction, same_key: str, column: str, schema: pl.Schema
    ) -> None:
        """From the incoming rows, those of which a newer version is held."""
        keys = self._options.keys
        held, fresh = (
            transaction.comparable(f"{side}.{quote(column)}", schema[column])
            for side in ("held", "fresh")
        )
        transaction.execute(
            f"DELETE FROM {_INCOMING} WHERE ({listed(keys)}) IN ("
            f"SELECT {', '.join(f'fresh.{quote(key)}' for key in keys)} "
            f"FROM {_INCOMING} AS fresh JOIN {self._table} AS held ON {same_key} "
            f"WHERE coalesce({held} > {fresh}, {held} IS NOT NULL))"
        )


def _same_text(column: str) -> str:
    """Not every type can be compared as it is."""
    held, fresh = (f"CAST({side}.{column} AS TEXT)" for side in ("held", "fresh"))
    return f"({held} = {fresh} OR {held} IS NULL AND {fresh} IS NULL)"
