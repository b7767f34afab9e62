from pathlib import Path

from tailrace.durability import flush


def create_state_folder(folder: Path) -> None:
    """It will hold users' rows, so it is hidden from other accounts and from git."""
    if not folder.exists():
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        (folder / ".gitignore").write_text("*\n")
        flush(folder.parent)
