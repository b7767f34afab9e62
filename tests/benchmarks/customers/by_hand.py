"""The parts of the job that every peer leaves to plain polars."""

import sys
from pathlib import Path

import polars as pl

SOURCE, OUT, SCORES = Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3])
CURATED, QUARANTINE = OUT / "curated.parquet", OUT / "quarantine.parquet"
SCORE_NAMES = [f"score_{n}" for n in range(SCORES)]


def scan() -> pl.LazyFrame:
    """The fastest reading of a file whose spelling is known beforehand."""
    match SOURCE.suffix:
        case ".parquet":
            return pl.scan_parquet(SOURCE)
        case ".arrow":
            return pl.scan_ipc(SOURCE)
        case ".jsonl":
            return pl.scan_ndjson(SOURCE)
        case ".json":
            return pl.read_json(SOURCE).lazy()
        case ".xlsx":
            return pl.read_excel(SOURCE).lazy()
    if SOURCE.stem == "european":
        cells = pl.read_csv(SOURCE, separator=";", encoding="cp1252", infer_schema=False)
        return cells.lazy().with_columns(pl.col("balance").str.replace(",", ".", literal=True))
    return pl.scan_csv(SOURCE, infer_schema=False)


def typed(schema: pl.Schema) -> dict[str, pl.Expr]:
    day = pl.col("signup_date")
    is_text = schema["signup_date"] == pl.String
    return {
        "signup_date": day.str.to_date("%Y-%m-%d", strict=False) if is_text else day,
        "balance": pl.col("balance").cast(pl.Float64, strict=False),
        **{it: pl.col(it).cast(pl.Int64, strict=False) for it in ["customer_id", *SCORE_NAMES]},
    }


def normalized(customers: pl.LazyFrame) -> pl.LazyFrame:
    return customers.select(
        "customer_id",
        pl.concat_str(pl.col("first_name", "last_name").str.strip_chars(), separator=" ").alias(
            "full_name"
        ),
        pl.col("email").str.strip_chars().str.to_lowercase(),
        "signup_date",
        "balance",
        *SCORE_NAMES,
    )


def print_counts() -> None:
    print(*(pl.scan_parquet(it).select(pl.len()).collect().item() for it in (CURATED, QUARANTINE)))
