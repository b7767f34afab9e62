"""Stream the files that sensors drop into a folder. Bad rows and late rows are set aside.

Run it with `python examples/incremental/readings.py`, in an empty folder. Then leave
`tailrace stream examples/incremental/readings.py` running, and add files to inbox/.
"""

from datetime import datetime, timedelta
from pathlib import Path

from tailrace import Cursor, Data, Extract, Load, Pipeline, Profile, Watermark
from tailrace.callbacks import BatchContext


class Reading(Data):
    taken_at: datetime
    celsius: float


def report(batch: BatchContext) -> None:
    print(
        f"batch {batch.batch_id}: {batch.valid_count} on time, {batch.late_count} late, "
        f"{batch.invalid_count} bad"
    )


class Readings(Pipeline):
    raw: Extract[Reading] = Extract(
        asset="inbox",
        cursor=Cursor.files(settle_seconds=0.2),
        watermark=Watermark("taken_at", allowed_lateness=timedelta(minutes=5)),
    )
    stored = Load(input=raw.valid, asset="readings")
    late = Load(input=raw.late, asset="late")
    quarantine = Load(input=raw.invalid, asset="quarantine")

    callbacks = {"on_batch_completed": report}


local = Profile(
    name="local",
    assets={
        "inbox": {"plugin": "csv", "path": "inbox/"},
        **{
            table: {
                "plugin": "sql",
                "url": "sqlite:///out.db",
                "table": table,
                "write_mode": "append",
            }
            for table in ("readings", "late", "quarantine")
        },
    },
)

if __name__ == "__main__":
    Path("inbox").mkdir(exist_ok=True)
    Path("inbox/1.csv").write_text("taken_at,celsius\n2026-01-01 12:00,3.5\n2026-01-01 12:30,4\n")
    Path("inbox/2.csv").write_text("taken_at,celsius\n2026-01-01 12:10,3.7\n2026-01-01 12:31,hot\n")
    Readings.stream(local, batch_files=1, until_idle=True)
