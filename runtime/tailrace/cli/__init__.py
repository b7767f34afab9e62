"""The `tailrace` command. Each command imports what it needs only when it runs."""

import signal
import sys
from typing import Any

import click

from tailrace.cli import compiling, documents, reading, running
from tailrace.cli.output import say
from tailrace.errors import TailraceError


class _Commands(click.Group):
    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except KeyboardInterrupt:
            sys.exit(128 + signal.SIGINT)
        except (click.ClickException, click.exceptions.Exit, click.Abort, BrokenPipeError):
            raise
        except TailraceError as error:
            say(str(error), error=True)
        except Exception as error:  # The user's module could not be imported.
            from tailrace.engine.failures import describe

            described = describe(error, {})
            if not (described.traceback or type(error).__module__.startswith("tailrace")):
                raise
            say(f"{described}\n{described.traceback}".strip(), error=True)
        sys.exit(2)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="tailrace")
def main() -> None:
    """Run typed data pipelines that survive crashes, and see what they did.

    Exit status: 0 success, 1 the run failed, 2 a usage or validation error, 128 + the signal.
    """


for _command in (*running.COMMANDS, *reading.COMMANDS, *documents.COMMANDS, *compiling.COMMANDS):
    main.add_command(_command)
