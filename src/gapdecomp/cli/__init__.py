"""The ``gapdecomp`` program. Commands import what they need when they run, so help is instant."""

from __future__ import annotations

import os
import re
import signal
import sys
import warnings
from collections.abc import Sequence
from typing import Any

import click

from gapdecomp import __version__
from gapdecomp.cli import (
    decomposing,
    embed,
    explaining,
    regressing,
    repairing,
    studying,
    training,
    zero_shot,
)
from gapdecomp.errors import GapDecompError, GapDecompWarning


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="gapdecomp")
def program() -> None:
    """Find out why a classifier is less accurate for one group, and what would fix it."""


for _topic in (
    explaining,
    decomposing,
    regressing,
    studying,
    training,
    repairing,
    embed,
    zero_shot,
):
    for _command in vars(_topic).values():
        if isinstance(_command, click.Command):
            program.add_command(_command)


def _say(kind: str, message: Any) -> None:
    click.echo(f"{kind}: " + re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", str(message)), err=True)


def _show_warning(message: Any, *_: Any, **__: Any) -> None:
    _say("Warning", message)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the program. A user's mistake exits with 2 and one message; an interrupt with 130."""
    os.environ.setdefault("MPLBACKEND", "Agg")
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(encoding="utf-8", errors="replace")
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)  # clean up as for Ctrl-C
    status = 0
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", GapDecompWarning)
            warnings.showwarning = _show_warning
            program.main(arguments, prog_name="gapdecomp", standalone_mode=False)
    except click.ClickException as error:
        error.show()
        status = 2
    except GapDecompError as error:
        _say("Error", error)
        status = 2
    except MemoryError:
        _say("Error", "Out of memory. Use fewer rows or covariates, or a larger machine.")
        status = 2
    except (click.Abort, KeyboardInterrupt):
        click.echo("Interrupted.", err=True)
        status = 130
    finally:
        signal.signal(signal.SIGTERM, previous)
    sys.exit(status)
