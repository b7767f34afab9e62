"""Write the same customers on every run, and print how many are valid and how many are not.

python make_input.py FILE ROWS [--bad SHARE] [--extra COLUMNS] [--european]
"""

import argparse
import gzip
from datetime import date
from pathlib import Path

import polars as pl

BATCH_ROWS = 500_000
FIRST_NAMES = ["Amara", " Björn", "Chloé", "Dev", "Elif ", "Finn", "Inês", "Kofi", "Lena", "Yuki"]
LAST_NAMES = ["Adeyemi", "Brandt ", "D'Souza", "Ibáñez", "Kim", "Lindqvist", "Novak", "Weiß"]
DOMAINS = ["example.com", "Example.NET", "post.example.org"]


def customers(start: int, stop: int, *, bad_share: float, extra: int) -> pl.DataFrame:
    number = pl.int_range(start + 1, stop + 1)

    def draw(salt: int, below: int) -> pl.Expr:
        return (number.hash(salt) % below).cast(pl.Int64)

    def pick(salt: int, options: list[str]) -> pl.Expr:
        return pl.lit(pl.Series(options)).gather(draw(salt, len(options)))

    # A bad row has one of four defects.
    defect = pl.when(draw(1, 10_000) < bad_share * 10_000).then(draw(2, 4)).otherwise(-1)
    day = (pl.lit(date(2015, 1, 1)).cast(pl.Int64) + draw(3, 4_000)).cast(pl.Date)
    return pl.select(
        customer_id=pl.when(defect == 0)
        .then(pick(4, ["none", "7.5", "K-204"]))
        .otherwise(pl.when(defect == 1).then(-number).otherwise(number).cast(pl.String)),
        first_name=pick(5, FIRST_NAMES),
        last_name=pick(6, LAST_NAMES),
        email=pl.when(defect != 2).then(pl.format("User.{}@{}", draw(7, 10**9), pick(8, DOMAINS))),
        signup_date=pl.when(defect == 3)
        .then(pick(9, ["2025-02-29", "2025-14-01", "last week"]))
        .otherwise(day.cast(pl.String)),
        balance=draw(10, 10**6) / 100,
        **{f"score_{n}": draw(11 + n, 1_000) for n in range(extra)},
        bad=defect >= 0,
    )


def write(rows: pl.LazyFrame, path: Path, *, european: bool) -> None:
    if path.suffix in (".csv", ".gz"):
        spelling = {"separator": ";", "decimal_comma": True} if european else {}
        with gzip.open(path, "wb", 4) if path.suffix == ".gz" else path.open("wb") as file:
            for n, batch in enumerate(rows.collect_batches()):
                text = batch.write_csv(include_header=n == 0, **spelling)
                file.write(text.encode("cp1252" if european else "utf-8"))
        return
    # In a format with types, a cell that is not of its type can only be null.
    rows = rows.with_columns(pl.col("customer_id").cast(pl.Int64, strict=False))
    dated = rows.with_columns(pl.col("signup_date").str.to_date("%Y-%m-%d", strict=False))
    match path.suffix:
        case ".parquet":
            dated.sink_parquet(path)
        case ".arrow":
            dated.sink_ipc(path)
        case ".jsonl":
            rows.sink_ndjson(path)
        case ".json":
            rows.collect().write_json(path)
        case ".xlsx":
            dated.collect().write_excel(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("rows", type=int)
    parser.add_argument("--bad", type=float, default=0.02)
    parser.add_argument("--extra", type=int, default=0)
    parser.add_argument("--european", action="store_true")
    given = parser.parse_args()
    rows = pl.concat(
        customers(
            start, min(start + BATCH_ROWS, given.rows), bad_share=given.bad, extra=given.extra
        )
        for start in range(0, given.rows, BATCH_ROWS)
    )
    write(rows.lazy().drop("bad"), given.file, european=given.european)
    print(given.rows - rows["bad"].sum(), rows["bad"].sum())


if __name__ == "__main__":
    main()
