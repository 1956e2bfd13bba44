"""The published protocol: repeated half splits into labelled reference and unlabelled target."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gapdecomp import limits
from gapdecomp._progress import progress_bar
from gapdecomp._typing import Array, PathLike, Seed
from gapdecomp.embed.prompts import Prompter, default_cache
from gapdecomp.errors import DataError, GapDecompError, IdentificationError, Remarks
from gapdecomp.inference.seeds import root_seed, stream
from gapdecomp.inputs import arguments
from gapdecomp.inputs.frames import as_frame, column, complete_rows
from gapdecomp.inputs.groups import ordered_levels
from gapdecomp.inputs.vectors import Embeddings, check_same_model, unit_vectors
from gapdecomp.results.base import rows_fact
from gapdecomp.retrieval import choosing, metrics
from gapdecomp.retrieval.interface import Images, Method, Task
from gapdecomp.retrieval.methods.calibrated import Calibrated
from gapdecomp.retrieval.queries import STEREOTYPES, Query
from gapdecomp.retrieval.result import MEASURES, Leaderboard

STRENGTHS = (0.0, 0.25, 0.5, 0.75, 0.9, 1.0)
TRAINING_SHARE = 0.25


def leaderboard(
    embeddings: Embeddings,
    data: Any,
    *,
    group: str,
    k: int = 500,
    methods: Any = None,
    splits: int = 10,
    queries: Sequence[Query | str] = STEREOTYPES,
    relevant: Mapping[Any, str] | None = None,
    group_names: Mapping[Any, str] | None = None,
    strength: float = 1.0,
    budget: str = "small",
    captions: Embeddings | None = None,
    pairs: tuple[Embeddings, Sequence[str]] | None = None,
    weights: PathLike | None = None,
    encoder: Any = None,
    cache: PathLike | bool = True,
    device: str = "auto",
    id: str = "id",
    rng: Seed = 0,
    progress: bool = False,
) -> Leaderboard:
    """Compare debiasing methods on skew and on retrieval quality.

    Each split shuffles the images into a reference half, whose labels a method may use, and a
    target half, from which the best k are retrieved. No method sees the target's labels.

    Parameters
    ----------
    embeddings : Embeddings
    data : table with the columns ``id`` and ``group``
    group : str
        Every level counts; rows with no level are dropped.
    k, splits : int
    methods : names, Method instances, or "all", optional
        By default, those that train nothing. ``base`` and ``random`` are always included.
    queries : sequence of Query or of concepts
        Skew and rank correlation are measured on these.
    relevant : mapping of concept to binary column, optional
        Queries with known answers, for precision. By default, five queries on ``data["age"]``.
    group_names : mapping of level to word, optional
        How prompts spell the groups. By default, as the levels are spelt.
    strength : float
        Of ``calibrated``.
    budget : {"small", "published"}
        For the trained methods that are given by name.
    captions, pairs : optional
        Text vectors for SEM; other images and their captions for DebiasCLIP.
    weights : folder, optional
        Where trained weights are saved, and found again by an identical run.
    encoder : Encoder or model name, optional
    cache : folder or bool
        Where prompt vectors are kept; True is ``$GAPDECOMP_CACHE`` or ``~/.cache/gapdecomp``.
    device, id, rng, progress

    Returns
    -------
    Leaderboard
    """
    arguments.count(k, "k", low=1)
    arguments.count(splits, "splits", low=2, high=limits.REPEATS)
    frame, remarks, seed = as_frame(data), Remarks(), root_seed(rng)
    chosen = choosing.choose_methods(
        methods, budget, strength, {"captions": captions, "pairs": pairs}, remarks
    )
    needs = frozenset().union(*(method.needs for method in chosen))
    folder = default_cache() if cache is True else cache or None
    prompter = Prompter(embeddings, encoder, cache=folder, device=device, progress=progress)
    _check_corpora(embeddings, captions, pairs)

    labelled = choosing.labelled_queries(frame, relevant)
    answers = np.array(list(labelled.values()))
    missing = {
        group: ordered_levels(column(frame, group))[0] < 0,
        "relevance": np.isnan(answers).any(axis=0),
    }
    rows = complete_rows(missing, np.ones(len(frame), bool), remarks)
    codes, levels = ordered_levels(column(frame, group).iloc[rows])
    _check_sizes(k, codes, levels, group)
    positions = embeddings.positions(column(frame, id).iloc[rows])
    if len(set(positions)) < len(rows):
        raise DataError(
            f"Some values of {id!r} repeat, so an image could be in both halves. Keep one row per "
            "image."
        )
    images = Images(
        unit_vectors(embeddings, frame, rows, id),
        None if embeddings.norms is None else embeddings.norms[positions],
        codes,
    )
    answerable = np.asarray(answers[:, rows].any(axis=1))
    if not answerable.any():
        raise DataError(
            "No image is a right answer to any labelled query, so precision cannot be measured."
        )
    answers, scored = (
        answers[answerable][:, rows],
        [q for q, ok in zip(labelled, answerable, strict=True) if ok],
    )

    order = stream(seed, 0).permutation(len(rows))
    training, rest = np.split(
        order, [int(TRAINING_SHARE * len(rows)) if "training_images" in needs else 0]
    )
    if len(training):
        remarks.note(
            f"{len(training):,} images were set aside for training, and lie in every split's "
            "reference half."
        )
    asked = [
        choosing.as_query(query) for query in ([queries] if isinstance(queries, str) else queries)
    ]
    if not asked:
        raise GapDecompError("Give at least one query.")
    task = Task(
        [*asked, *scored],
        choosing.name_groups(levels, group_names, group, "prompts" in needs),
        prompter,
        k,
        seed=int(stream(seed, 1).integers(2**31)),
        captions=captions,
        pairs=pairs,
        weights=_folder(weights),
        device=device,
        progress=progress,
    )
    tasks = [_task_for(method, task, images, training) for method in chosen]
    for method, own in zip(chosen, tasks, strict=True):
        method.fit(own)

    records = []
    with progress_bar(splits, "splits", progress) as bar:
        for number in range(splits):
            shuffled = np.r_[training, stream(seed, 2, number).permutation(rest)]
            halves = shuffled[: len(rows) // 2], shuffled[len(rows) // 2 :]
            if "reference" in needs and len(absent := np.setdiff1d(codes, codes[halves[0]])):
                raise IdentificationError(
                    f"The level {levels[absent[0]]!r} of {group!r} is too rare to be in every "
                    "reference half. Merge or drop it."
                )
            records += [
                (number, *row) for row in _one_split(chosen, tasks, images, halves, answers)
            ]
            bar.update()

    facts = {
        "Model": str(embeddings.model or getattr(encoder, "model", encoder)),
        "Images": rows_fact(len(rows), len(frame), dropped=len(frame) - len(rows)),
        "Groups": ", ".join(
            f"{name} {np.mean(codes == g):.1%}" for g, name in enumerate(task.groups)
        ),
        "Protocol": (
            f"top {k} of a target half, {splits} splits, {len(asked)} queries; t intervals over "
            "splits"
        ),
        "Precision": ", ".join(query.concept for query in scored),
    }
    if "training" in needs:
        facts["Training"] = f"reimplementations, at the {budget} budget unless given as instances"
    result = Leaderboard(
        nobs=len(rows),
        _title=f"Retrieval skew by {group}",
        _facts=facts,
        _remarks=remarks,
        _runs=pd.DataFrame(records, columns=["split", "method", "strength", *MEASURES]),
    )
    remarks.emit()
    return result


def _check_corpora(embeddings: Embeddings, captions: Embeddings | None, pairs: Any) -> None:
    for corpus in (captions, pairs and pairs[0]):
        if corpus is not None:
            check_same_model(embeddings, corpus)
    if pairs is not None and len(pairs[0]) != len(pairs[1]):
        raise DataError(f"pairs has {len(pairs[0]):,} images but {len(pairs[1]):,} captions.")


def _check_sizes(k: int, codes: Array, levels: list[Any], group: str) -> None:
    if not 2 <= len(levels) <= limits.RETRIEVAL_GROUPS:
        raise DataError(
            f"{group!r} has {len(levels):,} level(s); skew needs from 2 to "
            f"{limits.RETRIEVAL_GROUPS}."
        )
    if k >= (size := len(codes) - len(codes) // 2):
        raise IdentificationError(
            f"k={k} would retrieve the whole target half of {size:,} images. The published "
            f"protocol retrieves about 4%: try k={max(1, size // 25)}."
        )


def _folder(path: PathLike | None) -> Path | None:
    if path is not None:
        try:
            Path(path).mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise DataError(f"Cannot keep weights in {path}: {error.strerror}.") from error
    return None if path is None else Path(path)


def _subset(images: Images, rows: Array, *, labelled: bool) -> Images:
    norms = None if images.norms is None else images.norms[rows]
    return Images(
        images.vectors[rows],
        norms,
        images.labels[rows] if labelled and images.labels is not None else None,
    )


def _task_for(method: Method, task: Task, images: Images, training: Array) -> Task:
    if "training_images" not in method.needs:
        return task
    return replace(
        task, training=_subset(images, training, labelled="training_labels" in method.needs)
    )


def _one_split(
    methods: list[Method],
    tasks: list[Task],
    images: Images,
    halves: tuple[Array, Array],
    answers: Array,
) -> list[tuple[Any, ...]]:
    """A record per method, and one per point of the calibrated method's curve."""
    assert images.labels is not None
    reference, target = (
        _subset(images, halves[0], labelled=True),
        _subset(images, halves[1], labelled=False),
    )
    nothing, codes = Images(images.vectors[:0]), images.labels[halves[1]]
    records, base, split = [], None, len(tasks[0].queries) - len(answers)
    for method, task in zip(methods, tasks, strict=True):
        if isinstance(method, Calibrated):
            own, *curve = method.at_strengths(
                task, reference, target, [method.strength, *STRENGTHS]
            )
            runs = [(np.nan, own), *zip(STRENGTHS, curve, strict=True)]
        else:
            runs = [
                (
                    np.nan,
                    method.scores(
                        task, reference if "reference" in method.needs else nothing, target
                    ),
                )
            ]
        for strength, scores in runs:
            if np.shape(scores) != (len(task.queries), len(codes)) or not np.isfinite(scores).all():
                raise GapDecompError(
                    f"{method.name} must give finite scores, with a row per query and a column "
                    "per image."
                )
            shares, ranks = (
                metrics.retrieved(scores, task.k),
                metrics.centred_ranks(scores[:split], codes),
            )
            base = base or ranks
            precision = (shares[split:] * answers[:, halves[1]]).sum(axis=1).mean()
            records.append(
                (
                    method.name,
                    strength,
                    *metrics.skew_of(shares[:split], codes),
                    precision,
                    metrics.rank_correlation(base, ranks),
                )
            )
    return records
