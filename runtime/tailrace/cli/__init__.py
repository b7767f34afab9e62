"""The `tailrace` command. Each command imports what it needs only when it runs."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from io import TextIOWrapper
from typing import Any

import click

from tailrace.cli import checking, compiling, documents, reading, repeating, running, starter
from tailrace.cli.options import options_to_find_log
from tailrace.cli.output import say, with_options

_TYPED = "tailrace.typed"


class _Commands(click.Group):
    def parse_args(self, context: click.Context, args: list[str]) -> list[str]:
        context.meta[_TYPED] = [*args]
        with _mistakes_explained(context):
            return super().parse_args(context, args)

    def invoke(self, context: click.Context) -> Any:
        with _mistakes_explained(context):
            return super().invoke(context)


@contextmanager
def _mistakes_explained(context: click.Context) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except (click.exceptions.Exit, click.Abort, BrokenPipeError):
        raise
    except (Exception, SystemExit) as error:
        from tailrace.cli.mistakes import explain, learn_passwords

        learn_passwords(context.meta[_TYPED])
        if (explanation := explain(error)) is None:
            raise
        say(with_options(explanation, options_to_find_log()), error=True)
        sys.exit(2)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="tailrace")
def main() -> None:
    """Run typed data pipelines that survive crashes, and see what they did.

    \b
      tailrace init --sample orders.csv   Start a project.
      tailrace run pipeline.py            Run it.
      tailrace show                       See what happened.

    Exit status: 0 success, 1 the run failed or was cancelled, 2 a usage or validation error, and
    128 + the signal that cancelled it.
    """
    if isinstance(sys.stdout, TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")  # Its encoding may lack users' letters.


for _module in (starter, checking, running, repeating, reading, documents, compiling):
    for _command in _module.COMMANDS:
        main.add_command(_command)
