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
        if self.keys and self.write_mode != "merge":
            raise ConfigurationError(
                f"{where}: 'keys' does nothing under write_mode {self.write_mode!r}. "
                "Set write_mode to 'merge', or remove 'keys'."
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
            "null or repeated. Make the key required and unique in the contract."
        )


def last_of_each_key(rows: pl.LazyFrame, keys: Sequence[str], order: str | None) -> pl.DataFrame:
    """The last is the one with the highest `order`, if the rows have that column."""
    import polars as pl

    if order is not None and order in rows.collect_schema():
        rows = rows.sort(pl.col(order), maintain_order=True)
    return rows.filter(pl.struct(map(pl.col, keys)).is_last_distinct()).collect()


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

    if not held:
        return incoming
    kept = chained(held)
    if keys:
        replaced = incoming.select(map(pl.col, keys))
        kept = kept.join(replaced, on=keys, how="anti", maintain_order="left")
    return chained([kept, incoming])
