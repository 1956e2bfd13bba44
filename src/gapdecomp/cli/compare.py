"""``gapdecomp compare``."""

from __future__ import annotations

from typing import Any

import click

import gapdecomp
from gapdecomp.cli import several, shared, showing


@shared.command("compare")
@click.argument("formula")
@click.option(
    "--plot-kind",
    type=click.Choice(["components", "groups", "settings"]),
    help="What --plot draws. Default: settings if there are any, or else components.",
)
@showing.output
@several.fits(fewest=2)
def command(results: dict[str, Any]) -> Any:
    """Test how a gap changes between models, on the same images.

    Give several TABLES with one FORMULA, "outcome ~ treatment | group", or one table with an
    outcome for each model: "before + after ~ treatment | group". Each model is set against the
    first. The rows of different files are matched by --id.
    """
    return gapdecomp.compare(results)
