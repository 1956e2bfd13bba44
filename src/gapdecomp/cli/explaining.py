"""The commands that start from a file of predictions."""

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
    shared.groups,
    shared.untreated,
    shared.weights,
    shared.cluster,
    shared.seed,
)


@shared.command(
    "--prediction --score --join --captions --cluster --max-gap --max-drop --report",
    "predictions.csv --truth cooking --score score\n--group gender --report why.html",
)
@reading.analysis
@name_list("--truth", "The true class, labels or quantity.", required=True)
@name_list("--prediction", "Each model's predicted label.")
@name_list("--score", "Each model's score; or p_{}, for many classes.")
@shared.crossed_group
@flag("--threshold", "Where a score is cut. Default: 0.5, for a probability.", type=float)
@shared.level("--positive", "The class to hold against all the others.")
@flag(
    "--task",
    "Default: classes, or multilabel if the truth has several.",
    type=click.Choice(["classes", "multilabel", "regression"]),
)
@column("--model-column", "Names each row's model or period, if they are stacked.")
@flag("--first-model", "Which of those the others are compared with.", metavar="NAME")
@name_list("--ignore", "True labels whose rows are left out, besides -100.")
@flag("--margin", "The gap that counts as none, as a proportion.", default=0.02)
@flag("--max-gap", "Gate: the largest gap allowed, such as 0.05.", type=float)
@flag("--max-drop", "Gate: the largest drop allowed from the first model.", type=float)
@shared.reference
@shared.covariates_and_settings
@shared.embeddings(required=False, purpose="Vectors in which to search for settings")
@vocabulary
@column("--captions", "Text in which to search for the cause.")
@flag(
    "--images",
    "Put thumbnails in the report. Without --embeddings, they are embedded first.",
    metavar="FOLDER",
)
@flag("--no-embed", "Show the --images, but do not embed them.", is_flag=True)
@flag("--model encoder", "The model that embeds the images and the vocabulary.")
@shared.weights
@shared.sampling
@reading.plot_kind("rates", "components")
@shared.table_out("Save every rate")
@shared.inference
@repairing.saving
def explain(out: str, no_embed: bool, save: str, save_method: str, **options: Any) -> Any:
    """Say who a classifier serves worse, why, and what to try.

    A gate exits with 0 if it passes, 3 if it fails and 4 if it is unsettled.
    """
    shared.needs("--save-method", "--save")
    if no_embed and options["embeddings"] is None:
        options["embeddings"] = False
    result = gapdecomp.explain(**options)
    if out:
        shared.save_table(result.rates(), out)
    if save and result.repairs is None:
        raise click.UsageError(
            "No repair was tried, so there is none to --save. That needs vectors, and a gap in one "
            "class. Run it without --save to read why."
        )
    if save:
        repairing.save_classifier(result.repairs, save, save_method)
    return result


@shared.command(
    "--embeddings --captions --candidates --cluster --report",
    '"correct ~ cooking | gender" results.csv\n--candidates outdoors,kitchen',
)
@reading.analysis_by_formula
@shared.embeddings(required=False, purpose="Vectors on which to score the vocabulary")
@searching
@flag(
    "--among",
    "The rows to search: class for misses, others for false alarms. Default: class, if any.",
    type=click.Choice(["class", "others", "all"]),
)
@shared.correct_value
@shared.table_out("Save the ids of each setting's images")
@shared.progress
def discover(out: str | None, **options: Any) -> Any:
    """Find and confirm the settings behind a gap.

    FORMULA is "outcome ~ class | group", or "outcome | group" for all rows.
    """
    import pandas as pd

    top = shared.given(options, "top")
    result = gapdecomp.discover(**options, **top)
    if out:
        names = dict.fromkeys([*result.table["setting"], *result.equally_common["setting"]])
        pairs = [(name, member) for name in names for member in result.members(name)]
        shared.save_table(pd.DataFrame(pairs, columns=["setting", options["id"]]), out)
    return result
