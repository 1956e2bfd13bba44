"""The front door: from a file of predictions to what is wrong, why, and what to try."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from gapdecomp._typing import Seed
from gapdecomp.diagnostics import Diagnostic, Diagnostics, distinct, issue, note, unused_options
from gapdecomp.errors import listing
from gapdecomp.explanation import tasks as reading
from gapdecomp.explanation.discovery.candidates import Sources
from gapdecomp.explanation.evidence import EQUIVALENT, GAP, MARGIN, Evidence, Reading
from gapdecomp.explanation.galleries import Photos
from gapdecomp.explanation.gaps import Gap
from gapdecomp.explanation.labels import CLASSES, MULTILABEL, THRESHOLD, Evaluation
from gapdecomp.explanation.multilabel import with_lists_as_text
from gapdecomp.explanation.result import Explanation
from gapdecomp.explanation.searching import search_gaps
from gapdecomp.explanation.thresholds import TriedThresholds, try_thresholds
from gapdecomp.explanation.trials import repairs_for
from gapdecomp.explanation.weighing import weigh
from gapdecomp.inference.bootstrap import Bootstrap
from gapdecomp.inference.jobs import check_jobs, root_seed, stream
from gapdecomp.inputs import arguments
from gapdecomp.inputs.formula import crossing
from gapdecomp.inputs.frames import as_frame
from gapdecomp.inputs.rows import Group, Rows, prepare
from gapdecomp.results.trends import TREND, trends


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
        The class to hold against all the others. For 0/1 or yes/no it is 1 or yes; otherwise,
        without it, every label is a class.
    task : "classes", "multilabel" or "regression", optional
        By default classes, or labels if the truth has several.
    model_column : column name, optional
        The column that names each row's model or period, if they are stacked in one table.
    first_model : optional
        Which of those the others are compared with. By default the lowest number or date, the first
        category, or the first block of rows.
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
    embeddings, vocabulary, captions
        As in ``discover``. ``embeddings=False`` keeps ``images`` from being embedded.
    images : a folder, or a mapping of id to path, optional
        Puts thumbnails in the result and its report. Without ``embeddings``, the images are
        embedded first, which needs the ``embed`` extra.
    encoder : Encoder or model name, optional
        Embeds the images and the vocabulary.
    rng : int, Generator or None
        Draws the thumbnails. The settings and the thresholds do not depend on it.
    n_jobs : int, optional
        Workers for the decompositions, the searches and the repairs' folds.
    progress : bool
        Show the progress of embedding on stderr.

    Returns
    -------
    Explanation

    Examples
    --------
    >>> import gapdecomp
    >>> df = gapdecomp.datasets.simulate_predictions(2000)
    >>> why = gapdecomp.explain(df, truth="cooking", score="score", group="gender")
    >>> why.status, why.findings[0].split(":")[0]
    ('gap', 'The model misses cooking=1 more often for male')
    """
    seed = root_seed(rng)
    check_jobs(n_jobs)
    arguments.number(margin, "margin, a proportion,", 0, 1)
    frame = as_frame(data)
    true, predicted, scored, stacked = (
        reading.column_names(given, frame) for given in (truth, prediction, score, model_column)
    )
    frame = with_lists_as_text(frame, true + predicted)
    ignored = list(ignore) if pd.api.types.is_list_like(ignore) else [ignore] * (ignore is not None)
    request = reading.Request(true, predicted, scored, threshold, positive, task, ignored)
    classes, targets = request.read(frame)
    rows = prepare(
        frame,
        [],
        group=Group(
            crossing(arguments.names(group)), None, None, True, checked, check_probability, bins
        ),
        features=True,
        covariates=covariates,
        settings=settings,
        annotations=annotations,
        weights=weights,
        cluster=cluster,
        coordinates=coordinates,
        id=id,
    )
    rows, used = reading.labelled_rows(rows, targets, stacked)
    tasks, in_order = reading.evaluations(
        rows, targets, stacked, first_model, clustered=cluster is not None
    )
    found = distinct(reading.check(tasks), tasks[0].rows.diagnostics)
    sources = Sources(
        None if embeddings is False else embeddings, vocabulary, captions, encoder, progress
    )
    if rows.sampled_by:  # for which the searches and the trials do not allow
        given = {"embeddings, captions and images": bool(sources) or images is not None}
        found += tuple(unused_options(given, f"with {rows.sampled_by}, nothing is searched"))
        tasks = list(map(reading.sampled, tasks))
    evidence = weigh(classes, tasks, reference, margin, Bootstrap(0, "normal", seed, n_jobs, False))
    found += (*_of_decompositions(evidence, found), *_trends(rows, evidence))
    cuts = {
        own.threshold for one in tasks for own in one.models.values() if own.threshold is not None
    }
    unchosen = THRESHOLD if cuts and threshold is None else None
    say = Reading(replace(evidence, threshold=unchosen, in_order=in_order))
    evidence, notes = (
        (replace(say.evidence, searched=True), ())  # so that no search is advised
        if rows.sampled_by
        else _look_behind(say, tasks, sources, images, embeddings is None, seed, n_jobs)
    )
    if classes.task != CLASSES:
        given = {"covariates": covariates is not None, "annotations": annotations is not None}
        notes += tuple(unused_options(given, "only accuracy over classes is decomposed"))

    assert rows.groups is not None
    at = f", at a threshold of {listing(sorted(cuts))}" * bool(cuts)
    result = Explanation(
        nobs=len(rows),
        _title=f"Errors in predicting {classes.name}, by {rows.groups.name}",
        _facts={"Models": ", ".join(evidence.rates) + at, "Rows": used}
        | _facts(tasks, evidence, reference is not None),
        diagnosed=distinct(found, notes),
        _evidence=evidence,
    )
    issue(result.diagnosed)
    return result


def _look_behind(
    say: Reading,
    tasks: Sequence[Evaluation],
    sources: Sources,
    images: Any,
    embed: bool,
    seed: np.random.SeedSequence,
    n_jobs: int | None,
) -> tuple[Evidence, Diagnostics]:
    """The evidence with the leading gaps' settings and images, and the remedies that were tried."""
    evidence = replace(say.evidence, trials=list(_thresholds(say, tasks)))
    if not say.leading:
        given = {"embeddings and captions": bool(sources), "images": images is not None}
        return evidence, tuple(unused_options(given, "only errors in classes are searched"))
    first = say.leading[0]
    task = _task_of(tasks, first)
    photos = None if images is None else Photos.find(task, images, sources)
    found: Diagnostics = ()
    if embed and photos is not None:
        sources, found = photos.embed(sources)
    elif sources.embeddings is None:
        given = {name: getattr(sources, name) is not None for name in ("vocabulary", "encoder")}
        found = tuple(unused_options(given, "there are no vectors to score words on"))
    if sources.embeddings is not None and say.status != EQUIVALENT:
        tried, notes = repairs_for(task, first, sources.embeddings, n_jobs)
        evidence, found = replace(evidence, repairs=tried), found + notes
    discoveries, notes = search_gaps(task, say, sources, n_jobs)
    galleries = {} if photos is None else photos.galleries(discoveries, first, stream(seed, 3))
    evidence = replace(
        evidence, searched=bool(sources), discoveries=discoveries, galleries=galleries
    )
    return evidence, found + notes


def _task_of(tasks: Sequence[Evaluation], gap: Gap) -> Evaluation:
    return next(t for t in tasks if gap.model in t.models and t.label in (None, gap.measure.level))


def _thresholds(say: Reading, tasks: Sequence[Evaluation]) -> Iterator[TriedThresholds]:
    """One trial for each model: more would give one group several thresholds."""
    shown = say.having(GAP, (gap for gap in say.gaps if gap.measure.rate.given_truth))
    for gap in {gap.model: gap for gap in reversed(shown)}.values():
        if trial := try_thresholds(_task_of(tasks, gap), gap):
            yield trial


def _trends(rows: Rows, evidence: Evidence) -> Iterator[Diagnostic]:
    by_bin = {
        (model, measure.level, measure.rate.name): means.estimates(rates=measure.bounded)
        for model, own in evidence.rates.items()
        for measure, means in own.items()
        if rows.bins and measure.tested and not measure.repeats
    }
    return trends(rows, ["model", "class", "rate"], by_bin)


def _of_decompositions(evidence: Evidence, known: Diagnostics) -> Iterator[Diagnostic]:
    parts = evidence.decompositions
    for result in parts.fitted.values():
        yield from (one for one in result.diagnosed if not (one.severity or one.code == TREND))
    name = "the decomposition of {}" if len(evidence.rates) > 1 else "the decomposition"
    yield from parts.warnings("their own warnings", known=known, name=name.format)
    for model, why in parts.skipped.items():
        wording = "The gap in the accuracy of {model} was not decomposed. {why}"
        yield note("not_decomposed", wording, model=model, why=why)


def _facts(
    tasks: Sequence[Evaluation], evidence: Evidence, named_reference: bool
) -> dict[str, str]:
    truth, every = evidence.truth, tasks[0].every
    rule = "the first of the two" if len(evidence.groups) == 2 else "the largest group"
    rule = "the lowest" if every.bins else rule
    how = "" if named_reference else f" ({rule}; set reference to choose)"
    how += "; its rates say what another mix of classes is worth" * bool(evidence.causes.members)
    clustered = next(filter(None, (task.rows.clustered_by for task in tasks)), None)
    shared = every.cluster_name or (None if evidence.stacked else "row")
    paired = f"models are paired by {shared}" if shared else "the models' images count as different"
    inference = [
        "each rate has its own interval; gaps have simultaneous intervals (Bonferroni, "
        f"{evidence.gaps.count:,} tests)",
        "nothing is resampled, and the models are held fixed",
        clustered or "images count as independent",
        paired * (len(evidence.rates) > 1),
        "settings are found on half of the rows and tested on the other half"
        * bool(evidence.discoveries),
    ]
    classes = f"{truth.label(truth.positive)}, against the rest" if truth.binary else None
    facts = {
        "Labels" if truth.task == MULTILABEL else "Classes": classes or len(truth.levels),
        "Reference": evidence.labels[evidence.reference] + how,
        "Weights": every.weights_name,
        "Searched": next((found.search.searched for found in evidence.discoveries.values()), None),
        "Inference": "; ".join(filter(None, inference)),
    }
    return {name: str(text) for name, text in facts.items() if text}
