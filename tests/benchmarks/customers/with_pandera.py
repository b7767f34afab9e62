"""pandera checks values only in an eager frame, and names bad rows only in its error."""

import pandera.polars as pa
import polars as pl
from by_hand import CURATED, QUARANTINE, normalized, print_counts, scan, typed

shared = {
    "customer_id": pa.Column(pl.Int64, pa.Check.gt(0)),
    "email": pa.Column(pl.String),
    "signup_date": pa.Column(pl.Date),
    "balance": pa.Column(pl.Float64),
}
raw_customer = pa.DataFrameSchema(
    {**shared, "first_name": pa.Column(pl.String), "last_name": pa.Column(pl.String)}
)
customer = pa.DataFrameSchema({**shared, "full_name": pa.Column(pl.String)})

cells = scan().collect()
rows = cells.with_columns(**typed(cells.schema))
try:
    raw_customer.validate(rows, lazy=True)
except pa.errors.SchemaErrors as error:
    faults = error.failure_cases.group_by("index").agg(pl.col("column", "check").first())
    faults = faults.sort("index")
    cells[faults["index"]].hstack(faults).write_parquet(QUARANTINE)
    rows = rows.filter(~pl.row_index().is_in(faults["index"].cast(pl.UInt32).implode()))
customer.validate(normalized(rows.lazy()).collect()).write_parquet(CURATED)
print_counts()
