"""What the write modes mean, for every sink."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from tailrace.assets.base import WriteMode
from tailrace.errors import ConfigurationError, PermanentError, suggest

if TYPE_CHECKING:
    import polars as pl


class AssetOptions(msgspec.Struct, frozen=True, kw_only=True):
    """A source accepts these too, so that one asset can be read here and written there."""

    plugin: str
    write_mode: WriteMode = "error"
    keys: tuple[str, ...] = ()
    order_by: str | None = None  # A column that is higher in the newer version of a key.
    in_order: bool = False  # Whether the versions of a key reach the load oldest first.

    @property
    def needs_marker(self) -> bool:
        """Whether a repeated write must be recognised. Overwriting or merging twice is harmless."""
        return self.write_mode in ("error", "append")

    def check_mode(self, where: str, *, partitioned: bool = False) -> None:
        if self.write_mode == "overwrite_partitions" and not partitioned:
            raise ConfigurationError(
                f"{where}: write_mode 'overwrite_partitions' needs a folder of files with "
                "'partition_by'. To replace everything, use 'overwrite'."
            )
        if self.write_mode == "merge" and not self.keys:
            raise ConfigurationError(
                f"{where}: write_mode 'merge' needs 'keys', the columns that identify a row."
            )
        for option in ("keys", "order_by", "in_order"):
            if getattr(self, option) and self.write_mode != "merge":
                raise ConfigurationError(
                    f"{where}: {option!r} does nothing under write_mode {self.write_mode!r}. "
                    f"Set write_mode to 'merge', or remove {option!r}."
                )


class Ready(NamedTuple):
    """Staged rows, as the function that publishes them."""

    publish: Callable[[], None]


ALREADY_PUBLISHED = Ready(lambda: None)


def occupied(location: str) -> PermanentError:
    return PermanentError(
        f"Cannot write {location}: it already holds data, and the asset's write_mode is 'error' "
        "(the default). Set write_mode to 'overwrite', 'append' or 'merge', or write elsewhere."
    )


def require_columns(rows: pl.LazyFrame, names: Sequence[str], option: str, location: str) -> None:
    columns = rows.collect_schema().names() if names else []
    for name in names:
        if name not in columns:
            raise PermanentError(
                f"Cannot write {location}: {option!r} names {name!r}, which is not a column of "
                f"the rows. {suggest(name, columns)}"
            )


def check_keys(rows: pl.LazyFrame, keys: Sequence[str], location: str) -> None:
    """Refuse to merge rows whose keys are null or repeated: no choice among them is right."""
    if not keys:
        return
    import polars as pl

    require_columns(rows, keys, "keys", location)
    unfit = pl.any_horizontal(pl.nth(0).struct.unnest().is_null()) | (pl.nth(1) > 1)
    groups = rows.group_by(pl.struct(map(pl.col, keys)).alias("key")).len()
    if count := groups.filter(unfit).select(pl.nth(1).sum()).collect(engine="streaming").item():
        raise PermanentError(
            f"Cannot merge into {location}: in {count} of the rows the key ({', '.join(keys)}) is "
            "null or repeated. Make the key required in the contract. To keep the newest row of "
            "each key, set the asset's 'order_by' to a column that is higher in the newer row."
        )


def newer_than(
    others: pl.LazyFrame, rows: pl.LazyFrame, keys: Sequence[str], column: str
) -> pl.LazyFrame:
    """The keys of the rows that are higher in a column than one of the others with their key."""
    import polars as pl

    from tailrace.rows.reserved import PREFIX

    key, own, other = [*map(pl.col, keys)], pl.col(f"{PREFIX}own"), pl.col(f"{PREFIX}other")
    pairs = rows.select(*key, pl.col(column).alias(f"{PREFIX}own")).join(
        others.select(*key, pl.col(column).alias(f"{PREFIX}other")), on=keys
    )
    return pairs.filter((own > other).fill_null(own.is_not_null())).select(key)


def without_older(
    rows: pl.LazyFrame, held: pl.LazyFrame, keys: Sequence[str], column: str
) -> pl.LazyFrame:
    """The rows of which no newer version is held."""
    outdated = newer_than(rows, held, keys, column).collect(engine="streaming")
    return rows.join(outdated.lazy(), on=keys, how="anti", maintain_order="left")


def check_columns(held: Sequence[str], incoming: Sequence[str], location: str) -> None:
    if set(held) != set(incoming):
        sides = {"it": set(held) - set(incoming), "the new rows": set(incoming) - set(held)}
        faults = [f"only in {side}: {sorted(names)}" for side, names in sides.items() if names]
        raise misfit(location, f"the columns differ ({'; '.join(faults)})")


def check_schemas(held: pl.Schema, incoming: pl.Schema, location: str) -> None:
    check_columns(held.names(), incoming.names(), location)
    for name, kind in held.items():
        if incoming[name] != kind:
            fault = f"column {name!r} is {kind} there and {incoming[name]} in the new rows"
            raise misfit(location, fault)


def misfit(location: str, fault: str) -> PermanentError:
    return PermanentError(
        f"Cannot add rows to {location}: {fault}. Make the two match, or replace the data "
        "with write_mode 'overwrite'."
    )


def combine(
    held: Sequence[pl.LazyFrame], incoming: pl.LazyFrame, keys: Sequence[str]
) -> pl.LazyFrame:
    """The held rows that no incoming key replaces, then the incoming rows."""
    import polars as pl

    from tailrace.rows.streams import chained

    kept = chained(held)
    if keys:
        replaced = incoming.select(map(pl.col, keys))
        kept = kept.join(replaced, on=keys, how="anti", maintain_order="left")
    return chained([kept, incoming])
