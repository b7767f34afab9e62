"""Read a text file as blocks of UTF-8, in constant memory."""

import codecs
import re
from collections.abc import Generator, Iterator
from io import SEEK_CUR, SEEK_END, BufferedReader
from itertools import filterfalse, islice
from pathlib import Path
from typing import IO, cast

from tailrace.assets.formats.base import open_bytes
from tailrace_contracts import ContractError

BLOCK_BYTES = 7 << 20  # Smaller ones cost more time. From 8 MiB, memory creeps up on long files.
MAX_ROW_BYTES = 16 << 20
_NEAR_BYTES = 1 << 16
# The rest are too like one another to be told apart for sure, so they must be declared.
_UNDECLARED = (
    *("utf-8", "utf-8-sig", "cp1252"),
    *(f"utf-{bits}{order}" for bits in (16, 32) for order in ("", "-le", "-be")),
)
_LOOK_ALIKES = (
    *(f"cp{number}" for number in (*range(1250, 1258), 850, 874, 932, 949)),
    *("big5", "gb18030", "koi8-r", "mac-roman"),
)
_SIGNS = "€£¥¢§©®™°±²³¼½¾µ«»“”\u2018\u2019\u2013—…•·\u00d7\u00a0".encode("cp1252")
# Beyond ASCII, and either no sign or in the midst of a word, where only an apostrophe belongs.
_LETTER = re.compile(rb"[^\0-\x7f%b]|[A-Za-z][^\0-\x7f\x92\xa0][A-Za-z]" % _SIGNS)
_SAMPLE_LINES = 2_000
_ASCII = bytes(range(128))
# Not every pair that is valid UTF-8: in cp1252, a capital with an accent may precede a quote.
_LIKE_UTF8 = re.compile(rb"[\xc2-\xc5\xce-\xd1\xd7-\xd9][\x80-\xbf]|[\xe0-\xf4][\x80-\xbf]{2}")


def verify_encoding(encoding: str | None) -> None:
    try:
        "a".encode(encoding or "utf-8")
    except LookupError:
        raise ValueError(f"{encoding!r} is not an encoding. Try 'utf-8' or 'cp1252'") from None


class TextFile:
    def __init__(self, path: Path, encoding: str | None) -> None:
        self.path = path
        self._encoding, self._is_declared = encoding, encoding is not None

    def blocks(self, size: int = BLOCK_BYTES) -> Generator[bytes, None, None]:
        """Blocks that mostly end with a line. A file in UTF-8 is left for its parser to verify."""
        decoder = None
        with open_bytes(self.path) as file:
            is_first = True
            while True:
                block = raw = _read_block(file, size)
                if self._encoding is None and (not block.isascii() or _is_wide(block)):
                    self._encoding = self._undeclared_encoding(block)
                if self._encoding == "cp1252" and not self._is_declared and _has_utf8(block):
                    raise ContractError(
                        f"{self.path} has some lines in cp1252 and others in UTF-8. Save it in "
                        "one encoding, or if it is all cp1252, set the asset's encoding option."
                    )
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

    def _undeclared_encoding(self, block: bytes) -> str | None:
        # By one line, or a damaged byte further down would make it all cp1252.
        first = None if _is_wide(block) else next(_beyond_ascii(block))
        if first and _is_utf8(first):
            return "utf-8"
        import chardet

        sample = self._sample(block, first) if first else block
        # It knows languages by their letters, and would take "£5" alone for Polish.
        rivals = _LOOK_ALIKES if _LETTER.search(sample) else ()
        guess = chardet.detect(sample, include_encodings=_UNDECLARED + rivals, compat_names=False)
        encoding, kind = guess["encoding"], guess["mime_type"] or ""
        if encoding is None and kind != "application/octet-stream":
            raise ContractError(
                f"{self.path} is no text file, but {kind}. Unpack it if it is compressed by "
                "anything but gzip, or else change the asset's plugin."
            )
        if encoding is None or encoding in _UNDECLARED:
            return encoding
        if sample.decode(encoding, "replace") == sample.decode("cp1252", "replace"):
            return "cp1252"
        raise ContractError(
            f"{self.path} is not UTF-8, and looks more like {encoding} than cp1252. Set the "
            "asset's encoding option to the one it was saved in. For Western European text, as "
            "Excel on Windows saves it, that is 'cp1252'."
        )

    def _sample(self, block: bytes, first: bytes) -> bytes:
        """The lines that show the encoding. Those in plain ASCII would drown them out."""
        with open_bytes(self.path) as file:
            blocks = iter(lambda: _read_block(file, BLOCK_BYTES), b"")
            lines = islice((it for block in blocks for it in _beyond_ascii(block)), _SAMPLE_LINES)
            telling = [it for it in lines if _LETTER.search(it) and not _is_utf8(it)]
        header = block[:1024].splitlines()[0]  # Context for a lone word, which must outweigh it.
        return b"\n".join([header, *(telling or [first]) * 4])


def end_of_lines(data: bytes) -> int:
    """Where the last whole line ends. A final CR does not count: it may be half of a CRLF."""
    return data.rfind(b"\n") + 1 or data.rfind(b"\r", 0, -1) + 1


def _read_block(file: IO[bytes], size: int) -> bytes:
    """Up to a line end if one is near, and never into the midst of a character in UTF-8."""
    if isinstance(file, BufferedReader):  # Finding the end first spares a copy of the block.
        start = file.tell()
        end = file.seek(size, SEEK_CUR) + len(file.readline(_NEAR_BYTES))
        # Room for all that is asked for is set aside first, and what is unused leaves a gap.
        size = max(min(end, file.seek(0, SEEK_END)) - start, 0)
        file.seek(start)
    block = file.read(size)
    if block.endswith(b"\n"):
        return block
    rest = file.readline(_NEAR_BYTES)
    for _ in range(3):
        if not rest.endswith(b"\n") and b"\x80" <= cast(BufferedReader, file).peek(1)[:1] < b"\xc0":
            rest += file.read(1)
    return block + rest


def _beyond_ascii(block: bytes) -> Iterator[bytes]:
    return filterfalse(bytes.isascii, [] if block.isascii() else block.splitlines())


def _has_utf8(block: bytes) -> bool:
    if not _LIKE_UTF8.search(block.translate(None, _ASCII)):  # Far quicker than going by lines.
        return False
    suspects = filter(_LIKE_UTF8.search, block.splitlines())
    return any(map(_is_utf8, suspects))


def _is_utf8(line: bytes) -> bool:
    return line.decode(errors="ignore").encode() == line


def _is_wide(block: bytes) -> bool:
    """UTF-16 and UTF-32 spell ASCII with zeros."""
    return b"\0" in block[:64]
