"""The hidden neighbours of an output: its lock, its staging folder and its receipts.

One writer at a time holds the lock, from staging to publishing, and it dies with its process.
So whatever is in the staging folder when the lock is taken belongs to a dead writer.

A receipt is an empty file that says that a delivery was published. It is written before the
rename that publishes, and stands only if that rename took the staged file away. That makes the
receipt and the rows one atomic fact.
"""

import errno
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from stat import S_IRWXG, S_IRWXO

from tailrace.assets.local import disk
from tailrace.durability import flush, make_folders
from tailrace.errors import PermanentError

_LASTING_FAULTS = (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOTDIR, errno.EEXIST)


class Workspace:
    def __init__(self, target: Path) -> None:
        self.target = target
        self.staging = target.with_name(f".{target.name}.tailrace-staging")
        self.receipts = target.with_name(f".{target.name}.tailrace-receipts")
        self.set_aside = self.staging / "set-aside"

    def make_staging(self) -> None:
        """Whoever may not read the output may not read its next rows while they are staged."""
        self.staging.mkdir()
        allowed = self.target.stat().st_mode if self.target.exists() else 0o777
        if barred := sum(who for who in (S_IRWXG, S_IRWXO) if not allowed & who):
            self.staging.chmod(self.staging.stat().st_mode & ~barred)

    def has_receipt(self, key: str) -> bool:
        return (self.receipts / key).exists()

    def write_receipts(self, keys: Iterable[str]) -> None:
        make_folders(self.receipts)
        for key in keys:
            (self.receipts / key).touch()
        flush(self.receipts)

    def drop_receipts(self) -> None:
        if self.receipts.exists():
            shutil.rmtree(self.receipts)
            flush(self.target.parent)

    def publish_with_receipt(self, staged: Path, key: str) -> None:
        pending = staged.rename(self.staging / f"{key}.pending")
        flush(self.staging)
        self.write_receipts([key])
        disk.replace(pending, self.target)

    def roll_back(self) -> None:
        """Undo whatever was not published, and remove the staging folder."""
        for pending in self.staging.glob("*.pending"):
            if self.has_receipt(pending.stem):
                (self.receipts / pending.stem).unlink()
                flush(self.receipts)
        if self.set_aside.exists() and not self.target.exists():
            disk.replace(self.set_aside, self.target)
        if self.staging.exists():
            shutil.rmtree(self.staging)
        if not self.target.exists():
            self.drop_receipts()  # The rows that they vouch for were deleted.


@contextmanager
def open_workspace(path: Path) -> Iterator[Workspace]:
    from filelock import FileLock

    target = path.resolve()  # Write through a symbolic link, not over it.
    if os.path.ismount(target):
        raise PermanentError(
            f"Cannot write {path}: it is a mount point, which no rename can replace. "
            "Use a path inside it."
        )
    workspace = Workspace(target)
    lock = target.with_name(f".{target.name}.tailrace-lock")
    try:
        make_folders(target.parent)
        with FileLock(lock, thread_local=False, poll_interval=0.01):
            try:
                workspace.roll_back()
                workspace.make_staging()
                yield workspace
            finally:
                workspace.roll_back()
                # A waiter sees that the file is gone, and makes another. Windows refuses this.
                with suppress(PermissionError):
                    lock.unlink()
    except OSError as error:
        if error.errno not in _LASTING_FAULTS:
            raise
        raise PermanentError(
            f"Cannot write {path}: {error.strerror}. {target.parent} must be a folder that this "
            "user can write to."
        ) from error
