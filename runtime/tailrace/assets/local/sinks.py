"""Publish one file, or a folder of parts."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from tailrace.assets.base import Delivery, Staged
from tailrace.assets.filesink import FileSink
from tailrace.assets.layout import Folder
from tailrace.assets.local import disk
from tailrace.assets.local.source import list_files
from tailrace.assets.local.workspace import Workspace, open_workspace
from tailrace.assets.writing import Ready, occupied
from tailrace.durability import flush
from tailrace.errors import PermanentError


class LocalFileSink(FileSink):
    @contextmanager
    def stage(self, delivery: Delivery) -> Iterator[Staged]:
        with open_workspace(Path(self.location)) as workspace:
            target = workspace.target
            if target.is_dir():
                raise PermanentError(
                    f"Cannot write the file {self.location}: it is a folder. To write a folder of "
                    "parts, give 'path' as text that ends in '/'."
                )
            if self.options.needs_marker and workspace.has_receipt(delivery.key):
                yield Ready(partial(flush, target.parent))
                return
            if self.write_mode == "error" and target.exists():
                raise occupied(self.location)
            held = [target] if self.write_mode != "overwrite" and target.exists() else []
            staged = self.encode_file(delivery, held, workspace.staging)
            flush(staged)
            yield Ready(partial(self._publish, workspace, staged, delivery.key))

    def _publish(self, workspace: Workspace, staged: Path, key: str) -> None:
        if self.options.needs_marker:
            workspace.publish_with_receipt(staged, key)
        else:
            disk.replace(staged, workspace.target)
        if self.write_mode == "overwrite":
            workspace.drop_receipts()


class LocalFolderSink(FileSink):
    @property
    def takes_parts(self) -> bool:
        return disk.CAN_EXCHANGE and self.codec.suffix == ".parquet" and self.write_mode != "merge"

    @property
    def splits_parts(self) -> bool:
        return self.takes_parts and bool(self.options.partition_by)

    @property
    def caveat(self) -> str | None:
        if disk.CAN_EXCHANGE or (not self.options.partition_by and self.options.needs_marker):
            return None
        return (
            "This system cannot exchange two folders. When several parts change at once, the "
            "folder is missing between two renames; after a crash, the next write restores it."
        )

    @contextmanager
    def stage(self, delivery: Delivery) -> Iterator[Staged]:
        with open_workspace(Path(self.location)) as workspace:
            target = workspace.target
            if target.is_file():
                raise PermanentError(
                    f"Cannot write the folder {self.location}: it is a file. To write one file, "
                    "remove the '/' from the end of 'path'."
                )
            folder = Folder.of(self.location, list_files(target) if target.exists() else ())
            key = delivery.key
            if self.options.needs_marker and (
                key in folder.delivered or workspace.has_receipt(key)
            ):
                yield Ready(partial(flush, target.parent))
                return
            parts = self.encode_parts(delivery, folder, target.joinpath, workspace.staging)
            for staged in parts.values():
                flush(staged)
            replaced = self.displaced(delivery, folder, parts)
            yield Ready(partial(self._publish, workspace, folder, parts, replaced))

    def _publish(
        self, workspace: Workspace, folder: Folder, parts: dict[str, Path], replaced: list[str]
    ) -> None:
        if not parts:
            return
        target = workspace.target
        if self.write_mode == "merge" and len(replaced) > 1:
            workspace.write_receipts(folder.delivered)  # The names that prove these are going.
        names = [*replaced, *parts]
        is_flat = all("/" not in name and name.endswith(self.codec.suffix) for name in names)
        if target.exists() and is_flat and len(parts) == 1 and len(replaced) <= 1:
            # Under the old part's name, a reader that has listed the folder still finds its file.
            [staged] = parts.values()
            disk.replace(staged, target / names[0])
        else:
            _replace_folder(workspace, parts, replaced)
        if self.write_mode == "overwrite":
            workspace.drop_receipts()


def _refuse_unswappable(target: Path, names: list[str]) -> None:
    partitions = {(target / name).parent for name in names}
    if Path.cwd().is_relative_to(target):
        fault = "this process is working inside it"
    elif any(partition.resolve() != partition for partition in partitions):
        fault = "one of its partitions is a symbolic link"
    else:
        return
    raise PermanentError(f"Cannot replace the folder {target}: {fault}. Use another folder.")


def _replace_folder(workspace: Workspace, parts: dict[str, Path], replaced: list[str]) -> None:
    """Build the folder's next state beside it, from links, and swap the two."""
    target, successor = workspace.target, workspace.staging / "folder"
    _refuse_unswappable(target, [*replaced, *parts])
    if target.exists():
        shutil.copytree(target, successor, symlinks=True, copy_function=disk.link_or_copy)
    for name in replaced:
        (successor / name).unlink()
        for partition in Path(name).parents[:-1]:
            if not any((successor / partition).iterdir()):
                (successor / partition).rmdir()
    for name, staged in parts.items():
        (successor / name).parent.mkdir(parents=True, exist_ok=True)
        staged.rename(successor / name)
    if not parts.keys() <= {*list_files(successor)}:
        raise PermanentError(
            f"Cannot write {target}: this file system takes two of the partitions for one, as "
            "happens when values differ only in case. Give the values one spelling."
        )
    for folder in successor.glob("**/"):
        flush(folder)

    if not target.exists():
        disk.replace(successor, target)
        return
    if disk.exchange(successor, target):
        former = successor
    else:
        former = target.rename(workspace.set_aside)
        successor.rename(target)
    flush(target.parent)
    # Someone else may have added a file since the links were made.
    for name in {*list_files(former)} - {*replaced}:
        if not (target / name).exists():
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            (former / name).replace(target / name)
