"""The `tailrace` command. Each command imports what it needs only when it runs."""

import signal
import sys
from io import TextIOWrapper
from typing import Any

import click

from tailrace.cli import checking, compiling, documents, reading, repeating, running, starter
from tailrace.cli.output import say


class _Commands(click.Group):
    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except KeyboardInterrupt:
            sys.exit(128 + signal.SIGINT)
        except (click.ClickException, click.exceptions.Exit, click.Abort, BrokenPipeError):
            raise
        except (Exception, SystemExit) as error:
            from tailrace.cli.mistakes import explain

            if (explanation := explain(error)) is None:
                raise
            say(explanation, error=True)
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
