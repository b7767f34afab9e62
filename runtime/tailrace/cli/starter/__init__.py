"""`tailrace init`: a small working project."""

from pathlib import Path
from shlex import quote

import click

from tailrace.cli.output import say
from tailrace.errors import ConfigurationError
from tailrace.wording import counted

_ORDERS = """\
order_id,customer,ordered_on,total,gift_note
1001,Corner Bakery,2026-01-05,120.50,
1002,Harbour Books,2026-01-06,48.00,Happy birthday
1003,Corner Bakery,2026-01-09,310.25,
1004,Mill Lane Garage,2026-02-30,75.00,
1005,Harbour Books,2026-02-11,12.99,
1006,Mill Lane Garage,2026-02-17,264.10,With thanks
"""


@click.command()
@click.argument("folder", type=click.Path(path_type=Path), default=".")
@click.option(
    "--sample",
    metavar="FILE",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A CSV, TSV, JSON, JSON Lines, Excel, Parquet or Arrow file. [default: a small example]",
)
def init(folder: Path, sample: Path | None) -> None:
    """Write a working pipeline, drafted from a sample file.

    FOLDER is this one by default. No file is ever overwritten.
    """
    from tailrace.cli.starter.drafting import draft, with_date_format
    from tailrace.cli.starter.project import check_folder, source_of
    from tailrace.cli.starter.sampling import read_sample

    if folder.is_file():
        raise ConfigurationError(
            f"{folder} is a file, not a folder for the project. To draft a pipeline from it:\n"
            f"  tailrace init --sample {quote(str(folder))}"
        )
    pipeline, data = folder / "pipeline.py", sample or folder / "orders.csv"
    for path in (pipeline,) if sample else (pipeline, data):
        if path.exists() or path.is_symlink():
            raise ConfigurationError(f"{path} exists already. Move it, or name another folder.")
    check_folder(folder)
    if sample is None:
        _create(data, _ORDERS)
    rows = with_date_format(read_sample(data))
    fields = draft(rows)
    _create(pipeline, source_of(fields, rows.options, data, folder))

    evidence = f"{counted(rows.size, 'row')} of {data}"
    declared = counted(sum(bool(field.annotation) for field in fields), "column")
    say(f"Wrote {pipeline}, with {declared} drafted from {evidence}.")
    for field in fields:
        if field.note:
            say(f"  {field.name}: {field.note}")
    if rows.malformed:
        say(f"  {counted(rows.malformed, 'malformed row')} will be rejected.")
    if rows.asides:
        say(f"  {counted(rows.asides, 'row')}, taken for units or totals, will be rejected.")
    say(f"\nCheck the contract in it, then:\n  tailrace run {quote(str(pipeline))}")


def _create(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("x", encoding="utf-8") as file:
        file.write(text)


COMMANDS = (init,)
