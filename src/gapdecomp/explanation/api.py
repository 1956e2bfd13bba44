"""The front door: from a file of predictions to what is wrong, why, and what to try."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from gapdecomp._typing import Seed
from gapdecomp.diagnostics import Diagnostic, distinct, issue, note, once_of_each, unused_options
from gapdecomp.errors import listing
from gapdecomp.explanation import tasks as reading
from gapdecomp.explanation.discovery.candidates import Sources
from gapdecomp.explanation.evidence import MARGIN, Evidence
from gapdecomp.explanation.gaps import NO_ANSWER
from gapdecomp.explanation.labels import CLASSES, THRESHOLD, with_lists_as_text
from gapdecomp.explanation.measures import weigh
from gapdecomp.explanation.result import Explanation
from gapdecomp.explanation.searching import look_behind
from gapdecomp.explanation.untested import find_untested
from gapdecomp.inference.bootstrap import Bootstrap
from gapdecomp.inputs import arguments, frames, terms
from gapdecomp.inputs.rows import Group, Rows, prepare
from gapdecomp.results.groups import TREND, trends


def explain(
    data: Any,
    *,
    truth: Any,
    group: Any,
    prediction: Any = None,
    score: Any = None,
    threshold: Any = None,
    positive: Any = None,
    task: str | None = None,
    model_column: str | None = None,
    first_model: Any = None,
    ignore: Any = None,
    margin: float = MARGIN,
    reference: Any = None,
    covariates: Any = None,
    settings: Any = None,
    annotations: Any = None,
    embeddings: Any = None,
    vocabulary: Any = None,
    captions: Any = None,
    images: Any = None,
    weights: Any = None,
    cluster: Any = None,
    checked: Any = None,
    check_probability: Any = None,
    coordinates: Any = None,
    bins: Any = None,
    id: str = "id",
    encoder: Any = None,
    rng: Seed = 0,
    n_jobs: int | None = None,
    progress: bool = False,
) -> Explanation:
    """Say who a classifier serves worse, by how much, why, and what to try.

    It compares every pair of groups in each rate, with simultaneous intervals (Bonferroni), and
    concludes that there is a gap, that there is none, or that it is unsettled. It decomposes the
    gap in accuracy (Yu and Elwert 2025, doi:10.1214/24-AOAS1990) and searches for the settings
    behind the weightiest gaps. With vectors it also tries repairs.

    Parameters
    ----------
    data : pandas, polars or pyarrow table, or a Hugging Face Dataset
    truth : column name, or a 0/1 column for each label
        The true class, the true labels (``"dent|rust"``), or the true quantity.
    group : column name, or several to cross
    prediction : column name or names, optional
        Each model's answer. One that is missing, or is none of the classes, counts as wrong.
    score : column name or names, optional
        Each model's score for the ``positive`` class, or a pattern such as ``"p_{}"`` for a score
        of every class or label. It adds the AUC and calibration.
    threshold : float, or a mapping of label to float, optional
        Without ``prediction``, a score of at least this predicts the class. 0.5 for probabilities.
    positive : optional
        The class to hold against all the others. For 0/1 or yes/no, it is 1 or yes.
    task : "classes", "multilabel" or "regression", optional
        By default classes, or labels if the truth has several.
    model_column : column name, optional
        The column that names each row's model or period, if they are stacked in one table.
    first_model : optional
        The one to compare the others with: by default the lowest, or the first block of rows.
    ignore : label or labels, optional
        True labels whose rows are left out, besides -100.
    margin : float
        The gap that counts as none: a proportion or, in a regression, a share of the mean error.
    reference : optional
        The group to measure from; by default the first of two, and the largest of more.
    covariates, settings, annotations, weights, cluster, id
        As in ``decompose``.
    checked, check_probability, coordinates, bins
        As in ``decompose``. With the first three, no settings, thresholds or repairs are tried.
    embeddings, vocabulary, captions, encoder, progress
        As in ``discover``. ``embeddings=False`` keeps ``images`` from being embedded.
    images : a folder, or a mapping of id to path, optional
        Puts thumbnails in the report. Without ``embeddings``, ``encoder`` embeds them first.
    rng : int, Generator or None
        Draws the thumbnails. No number depends on it.
    n_jobs : int, optional
        Workers for the decompositions, the searches and the repairs' folds.

    Examples
    --------
    >>> import gapdecomp
    >>> df = gapdecomp.datasets.simulate_predictions(2000)
    >>> why = gapdecomp.explain(df, truth="cooking", score="score", group="gender")
    >>> why.status, why.findings[0].split(":")[0]
    ('gap', 'The model misses cooking=1 more often for male')
    """
    plan = Bootstrap.read(0, "normal", rng, n_jobs, progress=False)
    arguments.number(margin, "margin, a proportion,", 0, 1)
    frame = frames.as_frame(data)
    true, predicted, scored, stacked = (
        reading.column_names(given, frame) for given in (truth, prediction, score, model_column)
    )
    name = terms.crossing(arguments.names(group))
    rows = prepare(
        with_lists_as_text(frame, true + predicted),
        [],
        group=Group(name, None, None, True, checked, check_probability, bins),
        features=True,
        covariates=covariates,
        settings=settings,
        annotations=annotations,
        weights=weights,
        cluster=cluster,
        coordinates=coordinates,
        id=id,
    )
    ignored = list(ignore) if pd.api.types.is_list_like(ignore) else [ignore] * (ignore is not None)
    request = reading.Request(rows, true, predicted, scored, threshold, positive, task, ignored)
    classes, targets = request.read()
    untested, shares = find_untested(targets, stacked)
    rows, used = reading.labelled_rows(targets, stacked, untested)
    clustered = cluster is not None
    tasks, in_order = reading.by_model(rows, targets, stacked, first_model, clustered=clustered)
    found = distinct(reading.check(tasks), tasks[0].rows.diagnostics)
    if classes.task != CLASSES:
        given = {"covariates": covariates is not None, "annotations": annotations is not None}
        found += tuple(unused_options(given, "only accuracy over classes is decomposed"))
    sources = Sources(embeddings, vocabulary, captions, encoder, progress)

    tasks = [own.as_sampled() for own in tasks] if rows.sampled_by else tasks
    evidence = replace(weigh(classes, tasks, reference, plan), untested=shares)
    cuts = dict.fromkeys(own.threshold for one in tasks for own in one.models.values())
    cuts.pop(None, None)
    unchosen = THRESHOLD if cuts and threshold is None else None
    evidence = replace(evidence, margin=margin, threshold=unchosen, in_order=in_order)
    evidence, notes = look_behind(evidence, tasks, sources, images, plan)
    models = ", ".join(evidence.rates) + f", at a threshold of {listing(cuts)}" * bool(cuts)
    result = Explanation(
        nobs=len(rows),
        _title=f"Errors in predicting {classes.name}, by {rows.crossing.values.name}",
        _facts={"Models": models, "Rows": used} | _facts(tasks, evidence),
        diagnosed=distinct(found, _diagnostics(evidence, rows, set(map(str, found))), notes),
        _evidence=evidence,
    )
    issue(result.diagnosed)
    return result


def _diagnostics(evidence: Evidence, rows: Rows, said: set[str]) -> Iterator[Diagnostic]:
    """The decompositions' that were not ``said`` already, and any trend over a group's bins."""
    parts, warned = evidence.decompositions, {}
    for model, result in parts.fitted.items():
        own = [one for one in result.diagnosed if one.code != TREND and str(one) not in said]
        warned["the decomposition" + f" of {model}" * (len(evidence.rates) > 1)] = own
        yield from (one for one in own if not one.severity)
    yield from once_of_each(warned, "their own warnings")
    for model, why in parts.skipped.items():
        wording = "The gap in the accuracy of {model} was not decomposed. {why}"
        yield note("not_decomposed", wording, model=model, why=why)
    by_bin = {
        (model, measure.level, measure.rate.name): means.estimates(rates=measure.bounded)
        for model, own in evidence.rates.items()
        for measure, means in own.items()
        if rows.bins and measure.tested
    }
    yield from trends(rows, ["model", "class", "rate"], by_bin)


def _facts(tasks: Sequence[reading.Evaluation], evidence: Evidence) -> dict[str, str]:
    every, truth = tasks[0].every, evidence.truth
    clustered = next(filter(None, (task.rows.clustered_by for task in tasks)), None)
    shared = every.cluster_name or (None if evidence.stacked else "row")
    paired = f"models are paired by {shared}" if shared else "the models' images count as different"
    inference = [
        f"gaps have simultaneous intervals (Bonferroni, {evidence.tests.count:,} tests)",
        clustered or "images count as independent",
        paired * (len(evidence.rates) > 1),
        "settings are found on half of the rows and tested on the other half"
        * bool(evidence.discoveries),
        "another training run could give other gaps",
    ]
    facts = {
        "Class": f"{truth.label(truth.positive)}, against the rest" * truth.binary,
        "Reference": evidence.labels[evidence.reference],
        "No answer": "counts as wrong, but as no false alarm"
        * any(gap.rate == NO_ANSWER for gap in evidence.tests),
        "Weights": every.weights_name,
        "Searched": next((found.search.searched for found in evidence.discoveries.values()), None),
        "Inference": "; ".join(filter(None, inference)),
    }
    return {name: text for name, text in facts.items() if text}
