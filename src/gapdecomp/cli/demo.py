"""``gapdecomp demo``."""

from __future__ import annotations

import click

import gapdecomp
from gapdecomp.cli import shared


@shared.command("demo")
@click.option(
    "--report", metavar="FILE", callback=shared.writable, help="Save the first as an HTML report."
)
def command(report: str | None) -> None:
    """Explain a simulated classifier, then decompose two gaps. Nothing is downloaded."""
    from gapdecomp.results import text

    predictions = gapdecomp.datasets.simulate_predictions(20_000)
    why = gapdecomp.explain(
        predictions,
        truth="cooking",
        score="score",
        group="gender",
        reference="female",
        captions="caption",
    )
    click.echo(f"1. explain: a simulated file of predictions, with captions\n\n{why.summary()}\n\n")
    if report:
        why.report(report)

    images = gapdecomp.datasets.simulate_cooking(20_000)
    result = gapdecomp.decompose(
        "correct ~ cooking | gender", images, covariates=["outdoors", "kitchen"]
    )
    truth = result.tidy()[["term", "estimate", "conf_low", "conf_high"]]
    truth["truth"] = truth["term"].map(images.attrs["truth"])
    click.echo(
        "2. decompose: simulated images, and a classifier that often misses outdoor cooking\n"
    )
    click.echo(f"{result.summary()}\n\nBeside the simulator's true values\n{text.table(truth)}")
    click.echo(f"\nWhich settings produce the selection\n{text.table(result.drivers())}")

    wages = gapdecomp.decompose(
        "lwage ~ college | white",
        gapdecomp.datasets.load_card(),
        covariates="KWW + age + nearc4 + momdad14 + smsa66 + libcrd14 + C(region)",
    )
    click.echo(
        "\n\n3. Real data (Card 1995): college and the racial gap in young men's log wages\n"
    )
    click.echo(str(wages.summary()))
