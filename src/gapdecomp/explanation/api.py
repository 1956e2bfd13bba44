"""The front door: from a file of predictions to what is wrong, why, and what to try."""

from __future__ import annotations

from typing import Any

from gapdecomp._remarks import Remarks
from gapdecomp._typing import Seed
from gapdecomp.diagnostics import unused_options
from gapdecomp.explanation.discovery.result import Discovery
from gapdecomp.explanation.discovery.rules import Origin
from gapdecomp.explanation.discovery.vocabulary import refuse_path
from gapdecomp.explanation.evidence import Evidence, Sources, gather
from gapdecomp.explanation.gaps import RateGap
from gapdecomp.explanation.labels import THRESHOLD, read_labels
from gapdecomp.explanation.phrases import Phrases
from gapdecomp.explanation.rates import ACCURACY, RECALL
from gapdecomp.explanation.result import Explanation
from gapdecomp.explanation.task import Evaluation
from gapdecomp.inference.jobs import check_jobs, root_seed
from gapdecomp.inputs.frames import as_frame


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
        The group to compare with; by default the largest.
    covariates, settings, annotations
        As in ``decompose``.
    embeddings, vocabulary, captions
        As in ``discover``. ``embeddings=False`` keeps ``images`` from being embedded.
    images : a folder, or a mapping of id to path, optional
        Puts thumbnails in the result and its report. Without ``embeddings``, the images are
        embedded first, which needs the ``embed`` extra.
    weights, cluster, id
        As in ``decompose``.
    encoder : Encoder or model name, optional
        Embeds the images and the vocabulary.
    rng : int, Generator or None
    n_jobs : int, optional
        Workers for the decompositions, the searches and the repairs' folds.
    progress : bool
        Show the progress of embedding on stderr.

    Returns
    -------
    Explanation

    Raises
    ------
    DataError
        If a column is missing or unusable, the predictions and the truth spell the classes
        differently, or the ids match no vector or image.
    IdentificationError
        If no group can be compared with the reference.
    LimitError
        If there are too many models, labels, groups or words.
    ModelError
        If the encoder cannot be loaded, or the vocabulary is from another model than the vectors.
    GapDecompError
        If neither ``prediction`` nor ``score`` is given, or the options contradict each other.

    References
    ----------
    Yu and Elwert (2025), doi:10.1214/24-AOAS1990, for the decomposition. Rates have Wilson's
    intervals, and the gaps hold together by Bonferroni's method.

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
    remarks = Remarks()
    sources = Sources(embeddings, vocabulary, captions, images, encoder, progress)
    _check(sources, remarks)
    true, models = read_labels(frame, truth, prediction, score, threshold, positive, remarks)
    task = Evaluation.prepare(
        frame,
        true,
        models,
        group,
        reference,
        remarks,
        covariates=covariates,
        settings=settings,
        annotations=annotations,
        weights=weights,
        cluster=cluster,
        id=id,
    )
    evidence = gather(task, sources, seed, n_jobs, remarks)
    _note_omissions(evidence, remarks)
    cut = f", at a threshold of {threshold:g}" if prediction is None and task.scores else ""
    assert task.rows.groups is not None
    result = Explanation(
        nobs=len(task.rows),
        _title=f"Errors in predicting {true.name}, by {task.rows.groups.name}",
        _facts=_facts(task, evidence, cut),
        diagnosed=remarks,
        _evidence=evidence,
        _discoveries=_discoveries(evidence, sources),
    )
    remarks.emit()
    return result


def _check(sources: Sources, remarks: Remarks) -> None:
    refuse_path(sources.embeddings)
    if not sources.has_vectors:
        unused = {
            "vocabulary": sources.vocabulary is not None,
            "encoder": sources.encoder is not None,
        }
        remarks.extend(unused_options(unused, "there are no vectors to score words on"))


def _note_omissions(evidence: Evidence, remarks: Remarks) -> None:
    say = Phrases(evidence, 0.95)
    if evidence.causes:
        remarks.note(
            f"The mix of classes is valued at the recall of {evidence.labels[evidence.reference]}, "
            "the reference. Another reference gives the same gaps, but splits accuracy differently."
        )
    for model, reason in evidence.not_decomposed.items():
        remarks.note(f"The gap in the accuracy of {model} was not decomposed. {reason}")
    for gap, reason in evidence.not_searched.items():
        remarks.note(f"{say.model(gap)}No settings were searched for {say.which(gap)}. {reason}")


def _facts(task: Evaluation, evidence: Evidence, cut: str) -> dict[str, str]:
    rows = task.rows
    truth = task.truth
    how = "" if task.named_reference else " (the largest group; set reference to choose)"
    classes = f"{len(truth.levels):,}"
    if truth.binary:
        classes = f"{truth.label(truth.positive)}, against the rest"
    facts = {
        "Models": ", ".join(task.predicted) + cut,
        "Classes": classes,
        "Reference": evidence.labels[task.reference] + how,
        "Rows": rows.describe(),
    }
    if rows.weights_name:
        facts["Weights"] = rows.weights_name
    inference = [
        f"a rate's interval is for it alone; the findings' intervals hold together over the "
        f"{len(evidence.gaps):,} gaps tested, and likewise over their parts (Bonferroni)",
        rows.clustered_by,
    ]
    if evidence.searches:
        facts["Searched"] = evidence.searches[0].search.searched
        inference.append("settings are found on half of the rows and tested on the other half")
    return facts | {"Inference": "; ".join(filter(None, inference))}


def _origin(evidence: Evidence, gap: RateGap, sources: Sources) -> Origin:
    """What ``supplement`` needs to know of a search."""
    truth = evidence.truth
    level = truth.positive if gap.kind.rate == ACCURACY else gap.kind.level
    among = "all rows"
    if gap.kind.rate != ACCURACY:
        among = f"rows {'with' if gap.kind.rate == RECALL else 'without'} {truth.label(level)}"
    return Origin(
        class_name=None if level is None else truth.name,
        untreated=None,
        among=among,
        marks_errors=gap.kind.sign < 0,
        had_embeddings=sources.has_vectors,
        had_captions=sources.captions is not None,
        positive=level,
    )


def _discoveries(evidence: Evidence, sources: Sources) -> tuple[Discovery, ...]:
    say = Phrases(evidence, 0.95)
    searches = len(evidence.searches)
    return tuple(
        Discovery(
            nobs=len(searched.search.ids),
            _title=f"{say.model(searched.gap)}Settings behind {say.which(searched.gap)}",
            _facts={
                "Gap": str(searched.search.contrast),
                "Candidates": searched.search.searched,
                "Inference": f"on the held-out half; p-values also allow for {searches} search(es)",
            },
            diagnosed=searched.remarks,
            _search=searched.search,
            origin=_origin(evidence, searched.gap, sources),
        )
        for searched in evidence.searches
    )
