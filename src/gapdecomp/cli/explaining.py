"""The commands that start from a file of predictions."""

from __future__ import annotations

from typing import Any

import click

import gapdecomp
from gapdecomp.cli import reading, repairing, shared
from gapdecomp.cli.shared import column, flag, name_list

vocabulary = flag(
    "--vocabulary",
    "A word or phrase a line, or saved vectors of texts. Default: about a thousand words.",
    metavar="FILE",
)
searching = shared.stack(
    vocabulary,
    column("--captions", "Text whose words are candidate settings."),
    shared.term_list("--candidates", "Your own columns to search, separated by commas."),
    name_list("--exclude", "Words to leave out, besides those for the group and the class."),
    flag("--top", "The most settings to test. Default: 5.", type=int),
    shared.model,
)


@shared.command("demo")
@flag("--report", "Save the first as an HTML report.", type=shared.Output())
def demo(report: str | None) -> None:
    """Explain a simulated classifier, then decompose two gaps. Nothing is downloaded."""
    from gapdecomp.results import text

    predictions = gapdecomp.datasets.simulate_predictions(20_000)
    why = gapdecomp.explain(
        predictions, truth="cooking", score="score", group="gender", captions="caption"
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
    click.echo("2. decompose: simulated images, and a classifier that often misses outdoor cooking")
    click.echo(f"\n{result.summary()}\n\nBeside the simulator's true values\n{text.table(truth)}")
    click.echo(f"\nWhich settings produce the selection\n{text.table(result.drivers())}\n\n")

    wages = gapdecomp.decompose(
        "lwage ~ college | white",
        gapdecomp.datasets.load_card(),
        covariates="KWW + age + nearc4 + momdad14 + smsa66 + libcrd14 + C(region)",
    )
    click.echo("3. Real data (Card 1995): college and the racial gap in young men's log wages")
    click.echo(f"\n{wages.summary()}")


@shared.command("explain")
@reading.analysis
@name_list("--truth", "The true class, labels or quantity; or a column a label.", required=True)
@name_list("--prediction", "Each model's predicted label.")
@name_list("--score", "Each model's score, or a pattern such as 'p_{}' for many classes.")
@shared.crossed_group
@flag("--threshold", "Where a score is cut. Default: 0.5, for a probability.", type=float)
@flag("--positive", "The class to hold against all the others.", metavar="LEVEL")
@flag(
    "--task",
    "Default: classes, or multilabel if the truth has several.",
    type=click.Choice(["classes", "multilabel", "regression"]),
)
@column("--model-column", "Names each row's model or period, if they are stacked.")
@flag("--first-model", "Which of those the others are compared with.", metavar="NAME")
@name_list("--ignore", "True labels whose rows are left out, besides -100.")
@flag("--margin", "The gap that counts as none, as a proportion.", default=0.02)
@flag("--max-gap", "Gate: the largest gap allowed between groups, such as 0.05.", type=float)
@flag("--max-drop", "Gate: the largest drop allowed from the first model.", type=float)
@shared.reference
@shared.covariates
@shared.settings
@shared.embeddings(required=False, purpose="Vectors in which to search for settings")
@vocabulary
@column("--captions", "Text in which to search for settings.")
@flag(
    "--images",
    "Put thumbnails in the report. Without --embeddings, they are embedded first.",
    metavar="FOLDER",
)
@flag("--no-embed", "Show the --images, but do not embed them.", is_flag=True)
@flag("--model encoder", "The model that embeds the images and the vocabulary.")
@shared.weights
@shared.cluster
@shared.sampling
@reading.plot_kind("rates", "components")
@shared.table_out("Save every rate")
@shared.seed
@shared.jobs
@repairing.saving
def explain(out: str | None, no_embed: bool, save: Any, **options: Any) -> Any:
    """Say who a classifier serves worse, why, and what to try.

    TABLE has a row for each image, with its true class, its group, and a --prediction or a --score.
    Start here. With a gate, it exits with 0 if that passes, 3 if it fails and 4 if it is unsettled.
    """
    if no_embed and options["embeddings"] is None:
        options["embeddings"] = False
    result = gapdecomp.explain(**options)
    if out:
        shared.save_table(result.rates(), out)
    save(result.repairs)
    return result


@shared.command("discover")
@shared.formula
@reading.analysis
@shared.embeddings(required=False, purpose="Vectors on which to score the vocabulary")
@searching
@flag(
    "--among",
    "The rows to search: class for misses, others for false alarms. Default: class, if any.",
    type=click.Choice(["class", "others", "all"]),
)
@shared.groups
@shared.untreated
@shared.correct_value
@shared.weights
@shared.cluster
@shared.table_out("Save the ids of each setting's images")
@shared.seed
@shared.progress
def discover(out: str | None, **options: Any) -> Any:
    """Search for the settings behind a gap, and confirm them on held-out rows.

    FORMULA is "outcome ~ class | group", or "outcome | group" for all rows of TABLE. Give at least
    one of --embeddings, --captions and --candidates.
    """
    import pandas as pd

    top = shared.given(options, "top")
    result = gapdecomp.discover(**options, **top)
    if out:
        names = dict.fromkeys([*result.table["setting"], *result.equally_common["setting"]])
        pairs = [(name, member) for name in names for member in result.members(name)]
        shared.save_table(pd.DataFrame(pairs, columns=["setting", options["id"]]), out)
    return result
