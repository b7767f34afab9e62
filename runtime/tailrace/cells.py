"""Take the data cells out of error messages, which end up in logs, spans and alerts."""

import re
from functools import cache

HIDDEN = "<value>"

_QUOTED = r"""b?(?:'(?:[^'\\]|\\.)*(?:'|$)|"(?:[^"\\]|\\.)*(?:"|$))"""
# A hint that is cheap to look for, and a pattern whose one group is the cell. They go by the
# wording alone, because libraries and users wrap these messages in exceptions of their own.
_QUOTATIONS = (
    # Python.
    ("invalid literal for", r"invalid literal for .*?: (.*)"),
    ("could not convert string to", r"could not convert string to \w+: (.*)"),
    ("Invalid isoformat", r"Invalid isoformat string: (.*)"),
    ("time data ", r"(?s)time data (.*) does(?: not|n't) match format"),
    (
        "unconverted data",
        rf"unconverted data remains(?: when parsing with format {_QUOTED})?: (.*)",
    ),
    (" is not a valid ", rf"^({_QUOTED}|-?[\d.]+) is not a valid \w+$"),
    (" is not in list", r"(?s)^(.*) is not in list$"),
    # polars.
    (" values: [", r"out of \d+ values: \[(.*)\]"),
    ("could not parse `", r"(?s)could not parse `(.*?)` as dtype"),
    ("`null_values` list", r"(?s)adding `(.*)` to the `null_values` list"),
    ("Original error: ", r"(?s)Original error: ```(.*)```"),
    ("could not append value", r"(?s)could not append value: (.*?) of type"),
    ("found value of type", r"found value of type .*?: (.*)"),
    ("deserializing value", r'(?s)deserializing value "(.*)" as '),
    ("integer parsing failed", r"parsing failed for .*?: \[(.*)\]"),
    ("Value: ", r"\bValue: (.*)"),
    ("cannot parse '", r"cannot parse '(.*)' "),
    ("datetime '", r"datetime '(.*?)' is (?:ambiguous|non-existent)"),
    ("regex parse error", r"(?s)regex parse error:\s*(.*?)\nerror: "),
    ("==v (", r"==v \((.*?)\)\]?\)\.\w+\("),
    ("┌─", r"(?s)(┌─.*┘)"),  # A whole frame, as polars and DuckDB print it.
    # pyarrow.
    ("Failed to parse", r"(?s)Failed to parse (?:string|value): (.*?)(?: as a scalar of type|$)"),
    ("Could not convert ", r"(?s)Could not convert (?!string )(.*?) (?:with type|to numeric)"),
    ("invalid value '", r"(?s)invalid value '(.*)'"),
    ("CSV parse error", r"(?s)Expected \d+ columns, got \d+: (.*)"),
    (" value ", r"(?:Float|Integer) value (\S+) (?:was truncated|not in range|is outside)"),
    ("would lose data", r"would lose data: (\S+)"),
    # pandas.
    ("Unable to parse string", r"""(?s)Unable to parse string (['"].*['"])"""),
    ("unable to parse: ", r"unable to parse: (.*)"),
    ("Invalid value ", rf"Invalid value ({_QUOTED}|-?[\d.]+)"),
    ("Time data ", r"(?s)Time data (.*?) is not ISO8601"),
    ("Duplicates in ", r"(?s)Duplicates in (?:left|right):\s*(.*)"),
    (": Index([", r"(?s)(?:duplicate keys|overlapping values): (.*)"),
    ("Out of bounds ", r"Out of bounds \w+ timestamp: (.*)"),
    # DuckDB.
    ('Input: "', r'(?s)Input: "(.*)"'),
    ("Could not convert string ", r"""(?s)Could not convert string ['"](.*)['"] to """),
    (
        "Could not parse string ",
        r'(?s)Could not parse string "(.*?)" according to (format specifier "[^\n]*").*',
    ),
    ("Could not cast value", r"Could not cast value (\S+)"),
    (" with value ", r"(?s) with value (.*?) can't be cast"),
    (" field ", r'(?s)field (?:format|value out of range): "(.*?)"(?:,| when|$|\n)'),
    ("Overflow in ", r"Overflow in \w+ of \S+ \((.*)\)"),
    ('uplicate key "', r'(?s)uplicate key "[^:"]*: (.*)"'),
    ("Original Line: ", r"Original Line: (.*)"),
    # msgspec and pydantic.
    ("Invalid enum value", rf"Invalid enum value ({_QUOTED}|\S+)"),
    ("input_value=", r"input_value=(.*), input_type="),
    # Databases and their drivers.
    ("[parameters: ", r"(?s)\[parameters: (.*)\]"),
    (")=(", r"(?s)Key \(.*?\)=\((.*)\) (?:already exists|is |conflicts)"),
    ("Failing row contains", r"(?s)Failing row contains \((.*)\)"),
    ("invalid input ", r'(?s)invalid input (?:syntax|value) for [^:]*: "(.*?)"(?:\n[A-Z(\[]|$)'),
    (" is out of range for", r'value "(.*)" is out of range for'),
    ("COPY ", r'(?s)COPY .*?, line \d+(?:, column [^:]*)?: "(.*)"'),
    ("unnamed portal parameter", r"(?s)unnamed portal parameter \$\d+ = '(.*)'"),
    ("Duplicate entry", r"(?s)Duplicate entry '(.*)' for key"),
    ("Could not decode to UTF-8", r"(?s) with text '(.*)'"),
)


def without_cells(error: BaseException) -> str:
    """The error's message, with a placeholder for each cell that it quotes."""
    message = str(error)
    for hint, pattern in _QUOTATIONS:
        if hint in message:
            message = _compiled(pattern).sub(_hide, message)
    return message


@cache
def _compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern)


def _hide(found: re.Match[str]) -> str:
    before = found.string[found.start() : found.start(1)]
    # A second group is the part to keep of a tail that would repeat the cell.
    if found.re.groups == 2:
        return f"{before}{HIDDEN}{found.string[found.end(1) : found.end(2)]}"
    return f"{before}{HIDDEN}{found.string[found.end(1) : found.end()]}"
