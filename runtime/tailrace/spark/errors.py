"""Describes Spark's errors without their Java stacks, query plans or the cells that they quote."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec.structs import replace
from py4j.protocol import Py4JJavaError  # type: ignore[import-not-found]
from pyspark.errors import AnalysisException
from pyspark.errors.exceptions.captured import CapturedException

from tailrace.cells import HIDDEN
from tailrace.engine.activity import Activity
from tailrace.engine.failures import Failure

_LITERAL = re.compile(r"'.*'|(?<![\w$.])-?\d[\w.:+-]*")
# What follows the frames of the last Python traceback, up to where Java's part begins.
_FROM_UDF = re.compile(
    r"(?s).*\(most recent call last\):\n(?: [^\n]*\n)+(.*?)\s*(?:SQLSTATE:|JVM stacktrace:|\tat |$)"
)
ABOUT_DATA = "SQLSTATE: (22|P0)"


@contextmanager
def explained(activity: Activity) -> Iterator[None]:
    try:
        yield
    except (CapturedException, Py4JJavaError) as error:
        # Its own class, so that the profile's `failure_categories` still apply.
        whole = activity.describe(error)
        message = activity.describe(Exception(_gist(error))).message
        is_bug = isinstance(error, AnalysisException) and whole.category == "unknown"
        category = "bug" if is_bug else whole.category
        raise Failure(replace(whole, message=message, category=category, causes=())) from None


def _gist(error: Exception) -> str:
    text = error.java_exception.toString() if isinstance(error, Py4JJavaError) else str(error)
    if from_udf := _FROM_UDF.match(text):
        return from_udf[1]
    line = text.strip().partition("\n")[0]
    if re.search(ABOUT_DATA, text):
        return _LITERAL.sub(HIDDEN, line.partition(" SQLSTATE")[0])
    return line
