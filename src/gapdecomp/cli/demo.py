"""``gapdecomp demo``."""

from __future__ import annotations

import click

import gapdecomp


@click.command("demo")
def command() -> None:
    """Decompose a simulated gap and a real one. Nothing is downloaded."""
    from gapdecomp.results import text

    images = gapdecomp.datasets.simulate_cooking(20_000)
    result = gapdecomp.decompose(
        "correct ~ cooking | gender", images, covariates=["outdoors", "kitchen"]
    )
    truth = result.tidy()[["term", "estimate", "conf_low", "conf_high"]]
    truth["truth"] = truth["term"].map(images.attrs["truth"])
    click.echo("1. Simulated images, and a classifier that often misses outdoor cooking\n")
    click.echo(f"{result.summary()}\n\nBeside the simulator's true values\n{text.table(truth)}")
    click.echo(f"\nWhich settings produce the selection\n{text.table(result.drivers())}")

    wages = gapdecomp.decompose(
        "lwage ~ college | white",
        gapdecomp.datasets.load_card(),
        covariates="KWW + age + nearc4 + momdad14 + smsa66 + libcrd14 + C(region)",
    )
    click.echo(
        "\n\n2. Real data (Card 1995): college and the racial gap in young men's log wages\n"
    )
    click.echo(str(wages.summary()))
