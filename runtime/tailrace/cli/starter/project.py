"""The source of the new pipeline. The sample's text gets into it as literals only."""

import glob
import json
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from string import Template

from tailrace.cli.starter.drafting import Field
from tailrace.errors import ConfigurationError
from tailrace.plan.assets import placeholders

_IMPORTS = {
    "datetime": ("date", "datetime", "time"),
    "decimal": ("Decimal",),
    "pathlib": ("Path",),
    "typing": ("Annotated",),
}
_FACADE = "Alias Data Digits Extract Input Load Output Pipeline Profile Transformation"

_PIPELINE = Template('''\
"""Check each row against a contract, publish the good ones, and keep the rest with the reasons."""

$imports

import polars as pl

from tailrace import $facade
from tailrace.callbacks import PipelineFailureContext

HERE = Path(__file__).parent


class Row(Data):
    """What a row must look like. For a rule, write `Annotated[int, Meta(gt=0)]` or the like."""

$fields


class Clean(Transformation):
    rows: Input[Row]
    result: Output[Row]


@Clean.implementation("polars")
def clean(rows: pl.LazyFrame) -> pl.LazyFrame:
    return rows  # Your own work goes here.


def alert(context: PipelineFailureContext) -> None:
    print(f"Run {context.run_id} failed at {', '.join(context.failed_steps)}")


class $name(Pipeline):
    raw: Extract[Row] = Extract(asset="source")
    cleaned = Clean.step(rows=raw.valid)
    output = Load(input=cleaned.result, asset="output")
    rejects = Load(input=raw.invalid, asset="rejects")

    callbacks = {"on_failure": alert}


local = Profile(
    name="local",
    assets={
        "source": {$options, "path": HERE / $path},
        "output": {
            "plugin": "parquet",
            "path": HERE / $output,
            "write_mode": "overwrite",
        },
        "rejects": {
            "plugin": "csv",
            "path": HERE / $rejects,
            "write_mode": "overwrite",
        },
    },
)
''')


def check_folder(folder: Path) -> None:
    if names := placeholders({"path": folder.absolute()}):
        raise ConfigurationError(
            f"A project cannot be in {folder.absolute()}, since in the path of an asset the braces "
            f"would stand for a param {names[0]!r}. Name another folder."
        )


def source_of(
    fields: Sequence[Field], options: Mapping[str, str | int], sample: Path, folder: Path
) -> str:
    if not any(field.annotation for field in fields):
        raise ConfigurationError(f"No column of {sample} is plain enough for a type to be drafted.")
    used = {"Path", *_FACADE.split()} - {"Alias", "Digits"}
    for field in fields:
        used.update(re.findall(r"\w+", field.annotation or ""))
        used.update(("Annotated", "Alias") if field.annotation and field.alias else ())
    words = re.findall("[a-z0-9]+", sample.name.partition(".")[0].lower()) or ["data"]
    return _PIPELINE.substitute(
        imports="\n".join(
            f"from {module} import {', '.join(needed)}"
            for module, names in _IMPORTS.items()
            if (needed := [name for name in names if name in used])
        ),
        facade=", ".join(name for name in _FACADE.split() if name in used),
        fields="\n".join(f"    {_declaration(field)}" for field in fields),
        name=f"Ingest{''.join(map(str.capitalize, words))}",
        options=", ".join(f'"{name}": {_literal(value)}' for name, value in options.items()),
        path=_literal(_source_path(sample, folder)),
        # Neither can be the sample itself, which a run would then overwrite.
        output=_literal(f"out/{'_'.join(words)}_clean.parquet"),
        rejects=_literal(f"out/{'_'.join(words)}_rejects.csv"),
    )


def _declaration(field: Field) -> str:
    if field.annotation is None:
        return f"# {field.name}: {field.note}"
    annotation = field.annotation + " | None" * field.nullable
    if field.alias:
        annotation = f"Annotated[{annotation}, Alias({_literal(field.alias)})]"
    return f"{field.name}: {annotation}" + (f"  # {field.note}" if field.note else "")


def _source_path(sample: Path, folder: Path) -> str:
    path = _relative(sample, folder)
    if not placeholders({"path": path}):
        return path
    # Braces would stand for a param, so this is a pattern that matches the sample alone.
    whole = sample.absolute().as_posix() if glob.has_magic(str(folder.absolute())) else path
    return glob.escape(whole).replace("{", "[{]")


def _relative(sample: Path, folder: Path) -> str:
    """A sample far from the project is named in full, so that the project can move."""
    sample, folder = sample.parent.resolve() / sample.name, folder.resolve()
    is_near = sample.is_relative_to(folder.parent)
    return Path(os.path.relpath(sample, folder) if is_near else sample).as_posix()


def _literal(text: str | int) -> str:
    if isinstance(text, int):
        return str(text)
    return json.dumps(text, ensure_ascii=False) if text.isprintable() else ascii(text)
