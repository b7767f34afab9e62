"""Read a file, a folder or a glob."""

from __future__ import annotations

import glob
import logging
import os
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING

from tailrace.assets.base import FileInfo, Scan, Source, Tail
from tailrace.assets.codec import Codec
from tailrace.assets.layout import escaped, is_read_by, is_read_in_folder, is_visible, unescaped
from tailrace.durability import measure
from tailrace.errors import PermanentError, suggest

if TYPE_CHECKING:
    from tailrace_contracts import Contract

_OF_LINES = (".csv", ".tsv", ".jsonl")


class LocalSource(Source):
    def __init__(self, path: str, codec: Codec, where: str) -> None:
        self._given = os.path.expanduser(path)  # noqa: PTH111
        self._start = Path.cwd()
        self._path = self._start / self._given
        self._codec = codec
        self._where = where
        self._dangling: set[str] = set()

    @property
    def location(self) -> str:
        return escaped(os.path.normpath(self._path))

    def read(self, contract: Contract, scratch: Path) -> list[Scan]:
        files = self._files()
        if not files:
            raise PermanentError(f"{self._where}: {self._why_nothing()}")
        return [
            self._codec.read(file, escaped(file.as_posix()), contract, scratch / str(position))
            for position, file in enumerate(files)
        ]

    def version(self) -> str:
        stats = ((file, file.stat()) for file in self._files())
        stamps = [(str(file), stat.st_size, stat.st_mtime_ns) for file, stat in stats]
        return sha256(repr(stamps).encode()).hexdigest()[:32]

    def partitions(self) -> list[str]:
        return [escaped(str(file)) for file in self._files()]

    def partition(self, name: str) -> Source:
        return LocalSource(unescaped(name), self._codec, self._where)

    def files(self) -> dict[str, FileInfo]:
        root = self._path
        while not root.is_dir() and glob.has_magic(str(root)):
            root = root.parent
        if not root.exists():
            raise PermanentError(f"{self._where}: {self._why_nothing()}")
        prefix = f"{root if root.is_dir() else root.parent}{os.sep}"
        found = {}
        for file in sorted(self._names()):
            try:
                stat = os.stat(file)  # noqa: PTH116
            except FileNotFoundError:  # It may have been cleared away since it was listed.
                self._tell_if_dangling(file)
                continue
            stamp = f"{stat.st_size:x}-{stat.st_mtime_ns:x}"
            found[escaped(file.removeprefix(prefix))] = FileInfo(
                file, stamp, stat.st_mtime, stat.st_size, stat.st_ctime_ns
            )
        return found

    def would_read(self, file: str) -> bool:
        if not Path(file).is_absolute():
            return False
        path, file = (Path(it).resolve().as_posix().lstrip("/") for it in (self._path, file))
        patterns = (path, glob.escape(path))  # Its name may only look like one.
        return any(is_read_by(it, file, self._codec.format.suffixes) for it in patterns)

    def tails(self) -> dict[str, Tail]:
        found = {}
        for path in self._files() if self._codec.suffix in _OF_LINES else ():
            if path.suffix.lower() == ".gz":
                continue
            with suppress(OSError), path.open("rb") as file:  # Reading it says what is wrong.
                stat = os.fstat(file.fileno())
                file.seek(max(stat.st_size - 2, 0))
                is_whole = file.read(2).endswith((b"\n", b"\r", b"\n\0"))  # The last is UTF-16.
                found[escaped(path.as_posix())] = Tail(
                    stat.st_ino, stat.st_size, stat.st_mtime, is_midline=not is_whole
                )
        return found

    def digest(self) -> str:
        size, checksum = measure(self._path)
        return f"{size:x}-{checksum:x}"

    def _tell_if_dangling(self, file: str) -> None:
        if file not in self._dangling and Path(file).is_symlink():
            self._dangling.add(file)
            logging.getLogger("tailrace").warning(
                "%s is a link to nothing. It is left until its target exists.", escaped(file)
            )

    def _files(self) -> list[Path]:
        return sorted(map(Path, self._names()))

    def _names(self) -> set[str]:
        if self._path.exists():  # Even if its name looks like a pattern.
            matches = [self._path]
        else:
            names = glob.glob(self._given, root_dir=self._start, recursive=True)  # noqa: PTH207
            # An open spreadsheet has a lock file beside it, with the same suffix.
            matches = [self._start / n for n in names if not Path(n).name.startswith("~$")]
        suffixes = self._codec.format.suffixes
        folders = {match for match in matches if match.is_dir()}
        files = {str(match) for match in matches if match not in folders}
        for folder in folders:
            data = (n for n in list_files(folder) if is_read_in_folder(n, suffixes))
            files.update(f"{folder}{os.sep}{name}" for name in data)
        return files

    def _why_nothing(self) -> str:
        if self._path.is_dir():
            wanted = " or ".join(self._codec.format.suffixes)
            return (
                f"the folder {self.location} holds no {wanted} file. Check the asset's 'path' "
                "and 'plugin'. To read files with other endings, give a pattern such as '*.txt'."
            )
        if glob.has_magic(self._given):
            return f"no file matches {self.location}. Check the pattern in the asset's 'path'."
        hint = suggest(self._path.name, (file.name for file in self._path.parent.glob("*")))
        return f"{self.location} does not exist. Create it, or correct the asset's 'path'." + (
            f" {hint}" if hint.startswith("Did you mean") else ""
        )


def list_files(folder: Path) -> list[str]:
    """Every file beneath a folder. One that cannot be listed is an error, not an empty one."""
    names = []
    with os.scandir(folder) as entries:
        for entry in entries:
            if not entry.is_dir():
                names.append(entry.name)
            elif is_visible(entry.name):
                names.extend(f"{entry.name}/{name}" for name in list_files(Path(entry)))
    return names
