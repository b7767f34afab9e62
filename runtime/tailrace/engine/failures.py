"""Turns an exception into what the log may hold: classified, trimmed and masked."""

import linecache
from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import dropwhile, islice
from traceback import walk_tb
from types import FrameType
from typing import Any

from msgspec.structs import replace

from tailrace.cells import HIDDEN, without_cells
from tailrace.core.records import Category, Cause, ErrorInfo
from tailrace.packages import OURS, STANDARD_LIBRARY, package_of
from tailrace.secrets import mask

LONGEST_MESSAGE = 4000
MOST_FRAMES = 30
MOST_CAUSES = 10

# By package and class name, so that no library is imported for it. The nearest base class counts.
_CLASSES: dict[Category, str] = {
    "contract": "tailrace_contracts.ContractError",
    "transient": """tailrace.TransientError builtins.BlockingIOError psycopg.TransactionRollback
        psycopg.DeadlockDetected psycopg.SerializationFailure psycopg.LockNotAvailable""",
    "transient-network": """builtins.ConnectionError socket.gaierror urllib.URLError
        httpx.TransportError requests.ConnectionError aiohttp.ClientConnectionError
        redis.ConnectionError psycopg.OperationalError botocore.ConnectionError""",
    "timeout": """builtins.TimeoutError trio.TooSlowError httpx.TimeoutException requests.Timeout
        redis.TimeoutError""",
    "bug": """builtins.TypeError builtins.NameError builtins.AttributeError builtins.LookupError
        builtins.AssertionError builtins.NotImplementedError builtins.ImportError
        builtins.SyntaxError builtins.RecursionError polars.ColumnNotFoundError polars.SchemaError
        polars.DuplicateError polars.InvalidOperationError duckdb.ProgrammingError""",
    "permanent": """tailrace.PermanentError tailrace.TailraceError builtins.FileNotFoundError
        builtins.PermissionError builtins.IsADirectoryError builtins.NotADirectoryError
        builtins.SystemExit builtins.KeyboardInterrupt""",
}
_CATEGORY_OF = {name: category for category, names in _CLASSES.items() for name in names.split()}

_CALLED_BY_US = (
    *("polars", "pyarrow", "pandas", "duckdb", "pyspark", "py4j", "narwhals"),
    *("trio", "psycopg", "sqlalchemy", "botocore"),
)


class Failure(Exception):
    """An error that has been described already."""

    def __init__(self, error: ErrorInfo) -> None:
        super().__init__(str(error))
        self.error = error


def describe(
    error: BaseException, categories: Mapping[Any, Category], *, among_rows: bool = False
) -> ErrorInfo:
    error = ungrouped(error)
    if isinstance(error, Failure):
        return error.error
    if type(error) is RuntimeError and error.args == ("coroutine raised StopIteration",):
        error = error.__cause__ or error  # Python swaps it in as the error passes a coroutine.

    def message(link: BaseException) -> str:
        return HIDDEN if among_rows and _has_cell_as_key(link) else _message(link)

    return ErrorInfo(
        type=type(error).__name__,
        message=message(error),
        category=_classify(error, categories),
        causes=tuple(
            Cause(type(cause).__name__, message(cause))
            for cause in islice(_causes(error), MOST_CAUSES)
        ),
        traceback=_traceback(error),
    )


def from_worker(error: ErrorInfo) -> Failure:
    """A worker masks only the secrets that it was given, and code may come by others."""
    causes = tuple(Cause(it.type, mask(it.message)) for it in error.causes)
    return Failure(
        replace(error, message=mask(error.message), causes=causes, traceback=mask(error.traceback))
    )


def ungrouped(error: BaseException) -> BaseException:
    """The one exception that nurseries and task groups have wrapped, if there is only one."""
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    return error


def _classify(error: BaseException, categories: Mapping[Any, Category]) -> Category:
    link: BaseException | None = error
    for _ in range(MOST_CAUSES):
        bases = type(link).__mro__
        if chosen := next((categories[base] for base in bases if base in categories), None):
            return chosen
        status = getattr(getattr(link, "response", None), "status_code", None)
        if isinstance(status, int) and status >= 400:
            return "transient" if status >= 500 or status in (408, 425, 429) else "permanent"
        if known := _known_category(bases):
            return known
        if not (link := link and link.__cause__):
            break
    return "unknown"


@lru_cache(maxsize=256)
def _known_category(bases: tuple[type, ...]) -> Category | None:
    names = (f"{package_of(base.__module__)}.{base.__name__}" for base in bases)
    return next(filter(None, map(_CATEGORY_OF.get, names)), None)


def _causes(error: BaseException) -> Iterator[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        yield from error.exceptions
    while cause := error.__cause__ or (None if error.__suppress_context__ else error.__context__):
        yield (error := cause)


def _message(error: BaseException) -> str:
    try:
        text = mask(without_cells(error)).encode(errors="backslashreplace").decode()
    except Exception:
        return "(Its __str__ raised an error.)"
    return text if len(text) <= LONGEST_MESSAGE else f"{text[:LONGEST_MESSAGE]} ..."


def _has_cell_as_key(error: BaseException) -> bool:
    """A missing key may be a column's name or a cell. It is no cell if the code spells it out."""
    if type(error) is not KeyError or not error.args:
        return False
    frames = (frame for frame, _ in walk_tb(error.__traceback__))
    spelt = (each for frame in frames for each in frame.f_code.co_consts if type(each) is str)
    return not (type(error.args[0]) is str and error.args[0] in spelt)


def _traceback(error: BaseException) -> str:
    frames = (each for each in walk_tb(error.__traceback__) if _package_at(each[0]) not in OURS)
    lines = []
    for frame, number in list(dropwhile(_is_plumbing, frames))[-MOST_FRAMES:]:
        code = frame.f_code
        lines.append(f'File "{code.co_filename}", line {number}, in {code.co_name}')
        if source := linecache.getline(code.co_filename, number).strip():
            lines.append(f"  {source}")
    return mask("\n".join(lines))


def _is_plumbing(entry: tuple[FrameType, int]) -> bool:
    file = entry[0].f_code.co_filename
    standard = file.startswith((STANDARD_LIBRARY, "<frozen")) and "-packages" not in file
    return standard or _package_at(entry[0]) in _CALLED_BY_US


def _package_at(frame: FrameType) -> str:
    return package_of(frame.f_globals.get("__name__"))
