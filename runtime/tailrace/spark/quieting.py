"""Keeps the errors of tasks out of the driver's own log, where nothing would mask them.

They are raised inside Spark, before any code of ours can see them, and may quote secrets or cells.
"""

from contextlib import suppress
from functools import cache
from typing import Any

from py4j.protocol import Py4JError  # type: ignore[import-not-found]
from pyspark.logger import PySparkLogger

from tailrace.spark.errors import ABOUT_DATA

# A filter sees only an entry's message. The first few have their error beside that.
_REVEALING = (
    "(?s)(Exception in task|Aborting (task|job)|This may have been caused by"
    f"|.*(PythonException|{ABOUT_DATA})).*"
)


@cache
def drop_task_errors(jvm: Any) -> None:
    for name in ("DataFrameQueryContextLogger", "SQLQueryContextLogger"):
        PySparkLogger.getLogger(name).disabled = True
    with suppress(Py4JError):  # A distribution of Spark may log through something else.
        log4j = jvm.org.apache.logging.log4j
        verdict = getattr(log4j.core, "Filter$Result")
        deny = log4j.core.filter.RegexFilter.createFilter(
            _REVEALING, None, False, verdict.DENY, verdict.NEUTRAL
        )
        log4j.LogManager.getRootLogger().addFilter(deny)
