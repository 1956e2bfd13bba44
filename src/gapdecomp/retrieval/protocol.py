"""The published protocol: repeated half splits into labelled reference and unlabelled target."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gapdecomp import limits
from gapdecomp._progress import progress_bar
from gapdecomp._remarks import Remarks
from gapdecomp._typing import Array, PathLike, Seed
from gapdecomp.diagnostics import unused_options
from gapdecomp.embed.prompts import Prompter, default_cache
from gapdecomp.errors import DataError, GapDecompError, GapDecompWarning
from gapdecomp.inference.jobs import root_seed, stream
from gapdecomp.inputs import arguments
from gapdecomp.inputs.frames import as_frame, has_column
from gapdecomp.inputs.vectors import Embeddings, check_same_model, check_same_repair
from gapdecomp.retrieval import choosing
from gapdecomp.retrieval.gallery import Gallery
from gapdecomp.retrieval.interface import Method, Task
from gapdecomp.retrieval.methods.calibrated import Calibrated
from gapdecomp.retrieval.queries import STEREOTYPES, Query
from gapdecomp.retrieval.result import Leaderboard
from gapdecomp.retrieval.scoring import score_split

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
    weights_folder: PathLike | None = None,
    encoder: Any = None,
    cache: PathLike | bool = True,
    device: str = "auto",
    id: str = "id",
    rng: Seed = 0,
    progress: bool = False,
    weights: PathLike | None = None,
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
    k : int
        How many images are retrieved.
    methods : names, Method instances, or "all", optional
        By default, those that train nothing. ``base`` and ``random`` are always included.
    splits : int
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
    weights_folder : folder, optional
        Where trained weights are saved, and found again by an identical run.
    encoder : Encoder or model name, optional
    cache : folder or bool
        Where prompt vectors are kept; True is ``$GAPDECOMP_CACHE`` or ``~/.cache/gapdecomp``.
    device : str
        Where prompts are embedded and methods trained, as in ``embed.Encoder``.
    id, rng, progress
        As in ``decompose``.
    weights : folder, optional
        The old name of ``weights_folder``. It does not take survey weights.

    Returns
    -------
    Leaderboard

    Raises
    ------
    DataError
        If a column or a vector is missing, an id repeats, or no query has known answers.
    IdentificationError
        If ``k`` covers the whole target half, or a group is too rare to be in every reference half.
    ModelError
        If the prompts cannot be embedded with the images' model, or a training diverges.
    GapDecompError
        If a method is unknown or lacks its corpus, or both names of the weights folder are given.

    References
    ----------
    The protocol that BendVLM (2024) and SEM (2026) share. ``centre`` and ``calibrated`` are this
    package's own methods.

    Examples
    --------
    >>> import gapdecomp
    >>> encoder = gapdecomp.embed.Encoder("hf:google/siglip-base-patch16-224")
    >>> vectors = encoder.images("faces")
    >>> df = gapdecomp.datasets.read_utkface("faces")
    >>> result = gapdecomp.retrieval.leaderboard(vectors, df, group="gender", k=5, methods="centre")
    >>> result.tidy()["method"].tolist()
    ['base', 'random', 'centre']
    """
    arguments.count(k, "k", low=1)
    arguments.count(splits, "splits", low=2, high=limits.REPEATS)
    remarks = Remarks()
    seed = root_seed(rng)
    corpora = {"captions": captions, "pairs": pairs}
    chosen = choosing.choose_methods(methods, budget, strength, corpora, remarks)
    needs = frozenset().union(*(method.needs for method in chosen))
    unused = {name: given is not None and name not in needs for name, given in corpora.items()}
    unused["strength"] = strength != 1 and not any(isinstance(m, Calibrated) for m in chosen)
    unused["budget"] = budget != "small" and "training" not in needs
    for name, given in (("weights_folder", weights_folder), ("weights", weights)):
        unused[name] = given is not None and "training" not in needs
    remarks.extend(unused_options(unused, "no method chosen has a use for that"))
    folder = default_cache() if cache is True else cache or None
    prompter = Prompter(embeddings, encoder, cache=folder, device=device, progress=progress)
    _check_corpora(embeddings, captions, pairs)
    frame = as_frame(data)
    if weights is not None:
        _check_old_name(weights, weights_folder, frame, remarks)
        weights_folder = weights
    gallery = Gallery.read(embeddings, frame, group, relevant, id, remarks)
    gallery.check_k(k)

    task = Task(
        [*choosing.as_queries(queries), *gallery.labelled],
        choosing.name_groups(gallery.rows.levels, group_names, group, "prompts" in needs),
        prompter,
        k,
        seed=int(stream(seed, 1).integers(2**31)),
        captions=captions,
        pairs=pairs,
        weights=_folder(weights_folder),
        device=device,
        progress=progress,
    )
    runs = _run(chosen, task, gallery, splits, seed, remarks)
    facts = {"Model": str(embeddings.source or getattr(encoder, "model", encoder))}
    facts |= _protocol_facts(gallery, task, splits)
    if "training" in needs:
        facts["Training"] = f"reimplementations, at the {budget} budget unless given as instances"
    result = Leaderboard(
        nobs=len(gallery.rows),
        _title=f"Retrieval skew by {group}",
        _facts=facts,
        diagnosed=remarks,
        _runs=runs,
    )
    remarks.emit()
    return result


def _run(
    methods: list[Method],
    task: Task,
    gallery: Gallery,
    splits: int,
    seed: np.random.SeedSequence,
    remarks: Remarks,
) -> pd.DataFrame:
    """Fit each method once, and score it on every split."""
    order = stream(seed, 0).permutation(len(gallery.rows))
    aside = 0
    if any("training_images" in method.needs for method in methods):
        aside = int(TRAINING_SHARE * len(order))
        remarks.note(
            f"{aside:,} images were set aside for training, and lie in every split's reference "
            "half."
        )
    training, rest = np.split(order, [aside])
    entrants = [(method, _task_for(method, task, gallery, training)) for method in methods]
    for method, own in entrants:
        method.fit(own)
    records = []
    with progress_bar(splits, "splits", task.progress) as bar:
        for number in range(splits):
            shuffled = np.r_[training, stream(seed, 2, number).permutation(rest)]
            records += [{"split": number, **r} for r in score_split(entrants, gallery, shuffled)]
            bar.update()
    return pd.DataFrame(records)


def _task_for(method: Method, task: Task, gallery: Gallery, training: Array) -> Task:
    if "training_images" not in method.needs:
        return task
    images = gallery.subset(training, labelled="training_labels" in method.needs)
    return replace(task, training=images)


def _protocol_facts(gallery: Gallery, task: Task, splits: int) -> dict[str, str]:
    asked = len(task.queries) - len(gallery.labelled)
    shares = np.bincount(gallery.rows.group) / len(gallery.rows)
    groups = zip(task.groups, shares, strict=True)
    return {
        "Images": gallery.rows.describe(),
        "Groups": ", ".join(f"{name} {share:.1%}" for name, share in groups),
        "Protocol": (
            f"top {task.k} of a target half, {splits} splits, {asked} queries; t intervals over "
            "splits"
        ),
        "Precision": ", ".join(query.concept for query in gallery.labelled),
    }


def _check_corpora(embeddings: Embeddings, captions: Embeddings | None, pairs: Any) -> None:
    for corpus in (captions, pairs and pairs[0]):
        if corpus is not None:
            check_same_model(embeddings, corpus)
    if pairs is not None:
        check_same_repair(embeddings, pairs[0])
    if pairs is not None and len(pairs[0]) != len(pairs[1]):
        raise DataError(f"pairs has {len(pairs[0]):,} images but {len(pairs[1]):,} captions.")


def _check_old_name(weights: Any, folder: Any, frame: pd.DataFrame, remarks: Remarks) -> None:
    """``weights`` names a folder here, and survey weights in every other analysis."""
    if folder is not None:
        raise GapDecompError("weights is the old name of weights_folder. Give only one of them.")
    meaning = (
        "leaderboard takes no survey weights: weights is the old name of weights_folder "
        "(--weights-folder), where trained methods are kept."
    )
    if not isinstance(weights, str | os.PathLike):
        raise GapDecompError(meaning)
    if isinstance(weights, str) and has_column(frame, weights):
        remarks.warn(GapDecompWarning(f"{meaning} The column {weights!r} was not used."))


def _folder(path: PathLike | None) -> Path | None:
    if path is not None:
        try:
            Path(path).mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise DataError(f"Cannot keep weights in {path}: {error.strerror}.") from error
    return None if path is None else Path(path)
