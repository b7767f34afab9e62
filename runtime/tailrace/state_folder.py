from pathlib import Path

from tailrace.durability import flush
from tailrace.errors import LogError


def create_state_folder(folder: Path) -> None:
    """It will hold users' rows, so it is hidden from other accounts and from git."""
    if not folder.exists():
        _refuse_dangling_links(folder)
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        (folder / ".gitignore").write_text("*\n")
        flush(folder.parent)


def _refuse_dangling_links(folder: Path) -> None:
    """Their target may be a disk that is not mounted, and a new log there would repeat its runs."""
    for path in (folder, *folder.parents):
        if path.is_symlink() and not path.exists():
            raise LogError(
                f"The state folder {folder} cannot be used: {path} is a link to "
                f"{path.readlink()}, which is not there. Mount or create that folder, remove the "
                "link, or choose another folder with `state` or TAILRACE_STATE."
            )
