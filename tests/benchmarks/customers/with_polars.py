"""The floor: one streaming pass, with no checkpoints and no care for untidy files."""

import polars as pl
from by_hand import CURATED, QUARANTINE, normalized, print_counts, scan, typed

cells = scan()
schema = cells.collect_schema()
values = typed(schema)
as_read = {name: f"{name} as read" for name in values}
rows = cells.with_row_index("source_row", 2).with_columns(
    *(pl.col(name).alias(kept) for name, kept in as_read.items()), *values.values()
)
reason = pl.when(pl.col("customer_id") <= 0).then(pl.lit("customer_id is not positive"))
for name in schema:
    reason = reason.when(pl.col(name).is_null()).then(pl.lit(f"{name} is missing or unreadable"))
rows = rows.with_columns(reason=reason).cache()

curated = normalized(rows.filter(pl.col("reason").is_null())).cache()
rejects = rows.filter(pl.col("reason").is_not_null()).drop(values)
broken = pl.any_horizontal(pl.col("customer_id") <= 0, pl.all().is_null()).any()
audit, *_ = pl.collect_all(
    [
        curated.select(broken),
        curated.sink_parquet(CURATED, lazy=True),
        rejects.sink_parquet(QUARANTINE, lazy=True),
    ],
    engine="streaming",
)
assert not audit.item()
print_counts()
