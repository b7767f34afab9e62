"""Columns in which a reader can say what only it knows. Each of them is optional."""

PREFIX = "\x1f"  # A control character, so that no user's column has one of these names.

ROW = f"{PREFIX}row"  # The row's number, where rows were skipped.
FAULT = f"{PREFIX}fault"  # Why the row could not be split into cells, in words.
RAW = f"{PREFIX}raw"  # The row as JSON, where its cells would not tell the whole of it.


def misfit(column: str) -> str:
    """True where the source's value was of the wrong type, and so is not in the cell."""
    return f"{PREFIX}misfit {column}"
