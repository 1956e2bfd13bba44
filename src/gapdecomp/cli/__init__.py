"""The ``gapdecomp`` program. Commands import what they need when they run, so help is instant."""

import os
import re
import signal
import sys
import warnings
from collections.abc import Sequence
from typing import Any

import click

from gapdecomp import __version__
from gapdecomp.cli import decomposing, embed, explaining, regressing, repairing, training
from gapdecomp.errors import GapDecompError, GapDecompWarning

_SECTIONS = {
    "Find the cause of a gap": "demo decompose explain discover screen audit compare table",
    "Prepare the data": "embed zero-shot label sample-to-check",
    "Study dispersion": "dispersion decompose-recall mediate",
    "Close the gap": "compare-repairs predict repair training-sets supplement study leaderboard",
}


class _Program(click.Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for heading, names in _SECTIONS.items():
            with formatter.section(heading):
                commands = [self.commands[name] for name in names.split()]
                formatter.write_dl([(str(c.name), c.get_short_help_str(100)) for c in commands])


@click.group(cls=_Program, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="gapdecomp")
def program() -> None:
    """Why is a classifier less accurate for one group, and what would fix it?

    With photos, start at decompose. With a file of predictions, start at explain.
    """


for _topic in (decomposing, embed, explaining, regressing, repairing, training):
    for _command in vars(_topic).values():
        if isinstance(_command, click.Command):
            program.add_command(_command)


def _say(kind: str, message: Any) -> None:
    click.echo(f"{kind}: " + re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", str(message)), err=True)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the program. A user's mistake exits with 2 and one message; an interrupt with 130."""
    os.environ.setdefault("MPLBACKEND", "Agg")
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(encoding="utf-8", errors="replace")
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)  # clean up as for Ctrl-C
    status = 2  # until it has run to its end
    said: set[str] = set()

    def warn_once(message: Any, *_: Any, **__: Any) -> None:
        if str(message) not in said:
            said.add(str(message))
            _say("Warning", message)

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", GapDecompWarning)
            warnings.showwarning = warn_once
            program.main(arguments, prog_name="gapdecomp", standalone_mode=False, obj=said)
        status = 0
    except click.ClickException as error:
        error.show()
    except GapDecompError as error:
        _say("Error", error)
    except MemoryError:
        _say("Error", "Out of memory. Use fewer rows or covariates, or a larger machine.")
    except (click.Abort, KeyboardInterrupt):
        click.echo("Interrupted.", err=True)
        status = 130
    finally:
        signal.signal(signal.SIGTERM, previous)
    sys.exit(status)
