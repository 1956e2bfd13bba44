"""The front door: from a file of predictions to what is wrong, why, and what to try."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from gapdecomp._typing import Seed
from gapdecomp.diagnostics import Diagnostic, Diagnostics, distinct, issue, note, unused_options
from gapdecomp.explanation.discovery.candidates import Sources
from gapdecomp.explanation.evidence import Evidence, Reading, weigh
from gapdecomp.explanation.galleries import Photos, blank_tiles
from gapdecomp.explanation.gaps import Gap
from gapdecomp.explanation.labels import THRESHOLD, Evaluation, check, read_labels
from gapdecomp.explanation.result import Explanation
from gapdecomp.explanation.searching import search_gaps
from gapdecomp.explanation.trials import repairs_for, try_thresholds
from gapdecomp.inference.jobs import check_jobs, root_seed, stream
from gapdecomp.inputs import arguments
from gapdecomp.inputs.formula import crossing
from gapdecomp.inputs.frames import as_frame
from gapdecomp.inputs.rows import Group, Rows, Variable, prepare


def explain(
    data: Any,
    *,
    truth: str,
    group: Any,
    prediction: Any = None,
    score: Any = None,
    threshold: float = THRESHOLD,
    positive: Any = None,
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
    id: str = "id",
    encoder: Any = None,
    rng: Seed = 0,
    n_jobs: int | None = None,
    progress: bool = False,
) -> Explanation:
    """Say who a classifier serves worse, by how much, why, and what to try.

    It gives each group's rates, decomposes the gap in accuracy and, with vectors, captions or
    images, searches for the settings behind the largest gaps. With vectors it also tries repairs.
    The decomposition is Yu and Elwert's (2025), doi:10.1214/24-AOAS1990. Rates have Wilson's
    intervals, and gaps have simultaneous intervals (Bonferroni).

    Parameters
    ----------
    data : pandas, polars or pyarrow table
    truth : column name
        The true class: 0/1, yes/no, or any labels.
    group : column name, or several to cross
    prediction : column name or names, optional
        Each model's predicted label. Several models are compared in pairs.
    score : column name or names, optional
        Each model's score for the ``positive`` class, or a pattern such as ``"p_{}"`` for a score
        of every class. Beside ``prediction``, it serves only to try other thresholds.
    threshold : float
        A score of at least this predicts the class.
    positive : optional
        The class to hold against all the others. For 0/1 or yes/no it is 1 or yes; otherwise,
        without it, every label is a class.
    reference : optional
        The group to compare with; by default the first of two, and the largest of more.
    covariates, settings, annotations, weights, cluster, id
        As in ``decompose``.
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
    >>> why.findings[0].split(" is ")[:2]
    ['male', 'served worse: recall of cooking=1']
    """
    seed = root_seed(rng)
    check_jobs(n_jobs)
    frame = as_frame(data)
    sources = Sources(
        None if embeddings is False else embeddings, vocabulary, captions, encoder, progress
    )
    classes, labels, models = read_labels(frame, truth, prediction, score, threshold, positive)
    outputs = dict.fromkeys(name for own in models.values() for name in own.columns)
    rows = prepare(
        frame,
        [Variable(classes.name, "label", "truth")]
        + [Variable(name, "label", "model's output") for name in outputs],
        group=Group(crossing(arguments.names(group)), every=True),
        features=True,
        covariates=covariates,
        settings=settings,
        annotations=annotations,
        weights=weights,
        cluster=cluster,
        id=id,
    ).in_present_groups()
    task = Evaluation(rows, classes, labels, models)
    found = distinct(check(task))
    photos = None if images is None else Photos.find(task, images)
    evidence = weigh(task, reference, seed, n_jobs)
    found += tuple(_of_decompositions(evidence, found))

    say = Reading(evidence)
    # One trial for each model: more would give the reference several thresholds.
    scored = any(own.scores is not None for own in models.values())
    largest: dict[str, Gap] = {}
    for gap in say.leading if scored and say.stories else ():
        if not gap.measure.overall:
            largest.setdefault(gap.model, gap)
    trials = (try_thresholds(task, gap) for gap in largest.values())
    evidence = replace(evidence, trials=list(filter(None, trials)))

    notes: Diagnostics = ()
    if embeddings is None and photos is not None:
        task, sources, notes = photos.embed(sources)
    elif sources.embeddings is None:
        unused = {"vocabulary": vocabulary is not None, "encoder": encoder is not None}
        notes = tuple(unused_options(unused, "there are no vectors to score words on"))
    found += notes
    if sources.embeddings is not None and say.stories:
        tried, notes = repairs_for(task, say.leading[0], sources.embeddings, n_jobs)
        evidence, found = replace(evidence, repairs=tried), found + notes
    if sources:
        discoveries, notes = search_gaps(task, say, sources, n_jobs)
        evidence, found = replace(evidence, searched=True, discoveries=discoveries), found + notes
    if photos is not None:
        galleries = photos.galleries(evidence.discoveries, say.leading[0], stream(seed, 3))
        evidence = replace(evidence, galleries=galleries)

    cut = f", at a threshold of {threshold:g}" if prediction is None and scored else ""
    assert rows.groups is not None
    result = Explanation(
        nobs=len(rows),
        _title=f"Errors in predicting {classes.name}, by {rows.groups.name}",
        _facts={"Models": ", ".join(models) + cut} | _facts(rows, evidence, reference is not None),
        diagnosed=distinct(found, blank_tiles(evidence.tiles)),
        _evidence=evidence,
    )
    issue(result.diagnosed)
    return result


def _of_decompositions(evidence: Evidence, known: Diagnostics) -> Iterator[Diagnostic]:
    parts = evidence.decompositions
    for result in parts.fitted.values():
        yield from (one for one in result.diagnosed if one.severity is None)
    name = "the decomposition of {}" if len(evidence.rates) > 1 else "the decomposition"
    yield from parts.warnings("their own warnings", known=known, name=name.format)
    for model, why in parts.skipped.items():
        wording = "The gap in the accuracy of {model} was not decomposed. {why}"
        yield note("not_decomposed", wording, model=model, why=why)


def _facts(rows: Rows, evidence: Evidence, named_reference: bool) -> dict[str, str]:
    truth = evidence.truth
    rule = "the first of the two" if len(evidence.groups) == 2 else "the largest group"
    how = "" if named_reference else f" ({rule}; set reference to choose)"
    how += "; the mix of classes is valued at its recall" * bool(evidence.causes)
    inference = [
        "each rate has its own interval; gaps have simultaneous intervals (Bonferroni, "
        f"{evidence.of_gaps.count:,} tests), as do their parts",
        "the predictions are held fixed",
        rows.clustered_by,
        "settings are found on half of the rows and tested on the other half"
        * bool(evidence.discoveries),
    ]
    facts = {
        "Classes": f"{truth.label(truth.positive)}, against the rest"
        if truth.binary
        else f"{len(truth.levels):,}",
        "Reference": evidence.labels[evidence.reference] + how,
        "Rows": rows.describe(),
        "Weights": rows.weights_name,
        "Searched": next((found.search.searched for found in evidence.discoveries.values()), None),
        "Inference": "; ".join(filter(None, inference)),
    }
    return {name: text for name, text in facts.items() if text}
