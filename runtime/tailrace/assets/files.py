"""The plugins that are file formats: `csv`, `parquet` and the rest."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TypeVar

from tailrace.assets.base import Sink, Source
from tailrace.assets.codec import Codec
from tailrace.assets.filesink import FileOptions
from tailrace.assets.formats import FORMATS
from tailrace.assets.local.sinks import LocalFileSink, LocalFolderSink
from tailrace.assets.local.source import LocalSource
from tailrace.assets.s3.bucket import S3Options
from tailrace.assets.s3.sinks import s3_sink
from tailrace.assets.s3.source import S3Source
from tailrace.errors import ConfigurationError
from tailrace.options import parse_options, refuse_unknown
from tailrace.secrets import MASK

Options = TypeVar("Options", bound=FileOptions)


def source(given: Mapping[str, object], where: str) -> Source:
    if _is_remote(given, where):
        return S3Source(*_parse(S3Options, given, where), where)
    options, codec = _parse(FileOptions, given, where)
    return LocalSource(options.path, codec, where)


def sink(given: Mapping[str, object], where: str) -> Sink:
    if _is_remote(given, where):
        remote, codec = _parse(S3Options, given, where)
        _check_writable(remote, codec, where)
        return s3_sink(remote, codec, where)
    options, codec = _parse(FileOptions, given, where)
    _check_writable(options, codec, where)
    location = os.path.normpath(Path(options.path).expanduser().absolute())
    if _is_folder(options.path):
        return LocalFolderSink(location + os.sep, options, codec)
    return LocalFileSink(location, options, codec)


def _is_remote(given: Mapping[str, object], where: str) -> bool:
    path = str(given.get("path"))
    if path == MASK:  # A secret, at planning: only the other options can tell.
        return bool(
            given.keys() & {*S3Options.__struct_fields__} - {*FileOptions.__struct_fields__}
        )
    scheme = re.match(r"(\w{2,})://", path)
    if scheme and scheme[1] != "s3":
        raise ConfigurationError(
            f"{where}: 'path' cannot begin with {scheme[0]}. Give a local path or s3://BUCKET/KEY."
        )
    return scheme is not None


def _parse(kind: type[Options], given: Mapping[str, object], where: str) -> tuple[Options, Codec]:
    plugin = str(given["plugin"])
    of_format = FORMATS[plugin].__struct_encode_fields__
    refuse_unknown(given, [*kind.__struct_encode_fields__, *of_format], where)
    own = {
        name: os.fspath(value) if isinstance(value, os.PathLike) else value
        for name, value in given.items()
        if name not in of_format
    }
    options = parse_options(kind, own, where)
    if not options.path:
        raise ConfigurationError(f"{where}: 'path' is empty. Name a file or a folder.")
    theirs = {name: value for name, value in given.items() if name in of_format}
    return options, Codec(parse_options(FORMATS[plugin], theirs, where))


def _check_writable(options: FileOptions, codec: Codec, where: str) -> None:
    options.check_mode(where, partitioned=bool(options.partition_by))
    if not codec.format.writable:
        writable = ", ".join(name for name, kind in FORMATS.items() if kind.writable)
        raise ConfigurationError(
            f"{where}: plugin {options.plugin!r} reads but cannot write. Choose from: {writable}."
        )
    if "*" in options.path.replace(MASK, ""):
        raise ConfigurationError(
            f"{where}: a pattern can be read but not written. Give a file, or a folder with '/'."
        )
    if options.partition_by and not _is_folder(options.path) and not options.path.endswith(MASK):
        raise ConfigurationError(f"{where}: 'partition_by' needs a folder. End 'path' with '/'.")
    if options.partition_by and options.write_mode == "merge":
        raise ConfigurationError(
            f"{where}: write_mode 'merge' cannot be used with 'partition_by'. To replace "
            "only the partitions that have new rows, use 'overwrite_partitions'."
        )


def _is_folder(path: str) -> bool:
    return path.endswith(("/", os.sep))
