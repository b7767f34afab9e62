"""Read a text file as blocks of UTF-8, in constant memory."""

import codecs
from collections.abc import Generator
from pathlib import Path

from tailrace.assets.formats.base import open_bytes
from tailrace_contracts import ContractError

BLOCK_BYTES = 4 << 20
MAX_ROW_BYTES = 16 << 20
# Left to choose among all encodings, chardet takes short Western text for Baltic or Turkish.
_UNDECLARED = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")


def verify_encoding(encoding: str | None) -> None:
    try:
        "a".encode(encoding or "utf-8")
    except LookupError:
        raise ValueError(f"{encoding!r} is not an encoding. Try 'utf-8' or 'cp1252'") from None


class TextFile:
    def __init__(self, path: Path, encoding: str | None) -> None:
        self.path = path
        self._encoding = encoding

    def blocks(self, size: int = BLOCK_BYTES) -> Generator[bytes, None, None]:
        """Blocks that mostly end with a line. A file in UTF-8 is left for its parser to verify."""
        decoder = None
        with open_bytes(self.path) as file:
            is_first = True
            while True:
                block = raw = file.read(size) + file.readline(1 << 16)
                if self._encoding is None and not block.isascii():
                    self._encoding = _encoding_of(block)
                if self._encoding and not codecs.lookup(self._encoding).name.startswith("utf-8"):
                    decoder = decoder or codecs.getincrementaldecoder(self._encoding)()
                    try:
                        block = decoder.decode(block, final=not raw).encode()
                    except UnicodeError:
                        raise self.undecodable() from None
                if not raw:
                    return
                yield block.removeprefix(codecs.BOM_UTF8) if is_first else block
                is_first = False

    def undecodable(self) -> ContractError:
        """Read the file again, to say where its first bad byte is."""
        encoding = self._encoding or "utf-8"
        decoder = codecs.getincrementaldecoder(encoding)()
        line, offset = 1, 0
        with open_bytes(self.path) as file:
            try:
                for piece in iter(lambda: file.readline(1 << 16), b""):
                    offset += len(piece)
                    line += decoder.decode(piece).count("\n")
                decoder.decode(b"", final=True)
            except UnicodeDecodeError as error:
                offset -= len(error.object) - error.start
            except UnicodeError:  # UTF-16 without its byte-order mark.
                offset = 0
        return ContractError(
            f"{self.path} is not valid {encoding} in line {line:,}, at byte offset {offset:,}. "
            "Set the asset's encoding option to the one it was saved in, or if it is not a text "
            "file, change the asset's plugin."
        )

    def too_long(self, row: int, advice: str) -> ContractError:
        return ContractError(
            f"Row {row:,} of {self.path} is over the limit of {MAX_ROW_BYTES >> 20} MiB. {advice}"
        )


def end_of_lines(data: bytes) -> int:
    """Where the last whole line ends. A final CR does not count: it may be half of a CRLF."""
    return data.rfind(b"\n") + 1 or data.rfind(b"\r", 0, -1) + 1


def _encoding_of(block: bytes) -> str | None:
    import chardet

    # Shown more than one line, chardet would take UTF-8 with one damaged byte for cp1252.
    sample = next(line for line in block.splitlines() if not line.isascii())
    return chardet.detect(sample, include_encodings=_UNDECLARED)["encoding"]
