"""dataframely casts numbers itself, but not text to dates."""

import dataframely as dy
from by_hand import CURATED, QUARANTINE, normalized, print_counts, scan, typed


class Shared(dy.Schema):
    customer_id = dy.Int64(min=1)
    email = dy.String()
    signup_date = dy.Date()
    balance = dy.Float64()


class RawCustomer(Shared):
    source_row = dy.UInt32()
    first_name = dy.String()
    last_name = dy.String()


class Customer(Shared):
    full_name = dy.String()


cells = scan().with_row_index("source_row", 2).collect()
valid, failures = RawCustomer.filter(
    cells.with_columns(typed(cells.schema)["signup_date"]), cast=True
)
Customer.validate(normalized(valid.lazy()).collect()).write_parquet(CURATED)
failures.details().write_parquet(QUARANTINE)
print_counts()
