"""A checkpoint that several workers wrote: a small file that lists its partitions, in order.

They lie in the list's folder, and the first has the exact types of all. This is a file format.
"""

from collections.abc import Sequence
from pathlib import Path

import msgspec

from tailrace.core.records import Checkpoint

SUFFIX = ".partitions"


def write_list(file: Path, partitions: Sequence[Checkpoint]) -> None:
    file.write_bytes(msgspec.json.encode(partitions))


def read_list(file: Path) -> list[Checkpoint]:
    """Empty if the file is any other kind of checkpoint."""
    if file.suffix != SUFFIX:
        return []
    return msgspec.json.decode(file.read_bytes(), type=list[Checkpoint])


def files_of(file: Path) -> list[Path]:
    """The files that hold a checkpoint's rows."""
    return [file.with_name(Path(each.path).name) for each in read_list(file)] or [file]
