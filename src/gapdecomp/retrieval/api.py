"""``leaderboard``: from its arguments to the methods, the task and the result."""

import copy
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gapdecomp import limits
from gapdecomp._typing import PathLike, Seed
from gapdecomp.diagnostics import Diagnostic, distinct, issue, unused_options, warning
from gapdecomp.embed.prompts import Prompter, default_cache
from gapdecomp.errors import DataError, GapDecompError, GapDecompWarning, listing
from gapdecomp.inference.jobs import root_seed, stream
from gapdecomp.inputs import arguments
from gapdecomp.inputs.coding import as_number
from gapdecomp.inputs.frames import as_frame
from gapdecomp.inputs.vectors import Embeddings, check_same_model, check_same_repair, portable
from gapdecomp.retrieval.interface import Method, Task
from gapdecomp.retrieval.methods import METHODS, Calibrated
from gapdecomp.retrieval.protocol import Gallery
from gapdecomp.retrieval.queries import STEREOTYPES, Query, as_query, name_groups
from gapdecomp.retrieval.result import Leaderboard

TRAINING_SHARE = 0.25
_CORPORA = {"captions": "vectors of a text corpus (captions)", "pairs": "captioned images (pairs)"}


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
) -> Leaderboard:
    """Compare debiasing methods on skew and on retrieval quality.

    Each of the ``splits`` shuffles the images into a reference half, whose labels a method may
    use, and a target half, from which the best ``k`` are retrieved. No method sees the target's
    labels. BendVLM (2024) and SEM (2026) share this protocol; ``centre`` and ``calibrated`` are
    our own methods.

    Parameters
    ----------
    embeddings : Embeddings
    data : table with the columns ``id`` and ``group``
        Every level of the group counts; rows with no level are dropped.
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
    weights_folder : folder, optional
        Where trained weights are saved, and found again by an identical run.
    encoder, device : Encoder or model name, and str
        What embeds the prompts, and where it runs and methods are trained.
    cache : folder or bool
        Where prompt vectors are kept; True is ``$GAPDECOMP_CACHE`` or ``~/.cache/gapdecomp``.
    id, progress
        As in ``decompose``.
    rng : optional
        Ignored: the splits follow the images' ids, and training has a fixed seed.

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
    arguments.choice(budget, "budget", ("small", "published"))
    corpora = {"captions": captions, "pairs": pairs}
    chosen, left_out = _choose(methods, budget, strength, corpora)
    needs = frozenset().union(*(method.needs for method in chosen))
    unused = {name: given is not None and name not in needs for name, given in corpora.items()} | {
        "strength": strength != 1 and not any(isinstance(own, Calibrated) for own in chosen),
        "budget": budget != "small" and "training" not in needs,
        "weights_folder": weights_folder is not None and "training" not in needs,
    }
    folder = default_cache() if cache is True else cache or None
    prompter = Prompter(embeddings, encoder, cache=folder, device=device, progress=progress)
    if captions is not None:
        check_same_model(embeddings, captions)
    if pairs is not None:
        check_same_model(embeddings, pairs[0])
        check_same_repair(embeddings, pairs[0])
        if len(pairs[0]) != len(pairs[1]):
            raise DataError(f"pairs has {len(pairs[0]):,} images but {len(pairs[1]):,} captions.")
    gallery = Gallery(embeddings, as_frame(data), group, relevant or {}, id)
    rows = gallery.rows

    asked = [as_query(query) for query in ([queries] if isinstance(queries, str) else queries)]
    if not asked:
        raise GapDecompError("Give at least one query.")
    names = name_groups(rows.levels, group_names, group)
    if "prompts" in needs and (codes := [name for name in names if not np.isnan(as_number(name))]):
        raise DataError(
            f"The levels {listing(codes)} of {group!r} cannot go into a prompt. Give them words "
            "with group_names (--group-name 1=male)."
        )
    task = Task(
        [*asked, *gallery.answers],
        names,
        prompter,
        k,
        seed=int(stream(root_seed(0), 1).integers(2**31)),  # saved weights are found by it
        captions=captions,
        pairs=pairs,
        weights=None if weights_folder is None else _made(weights_folder),
        device=device,
        progress=progress,
    )
    aside = int(TRAINING_SHARE * len(rows)) if "training_images" in needs else 0
    runs = gallery.run(chosen, task, splits, aside)

    shares = zip(names, np.bincount(rows.group) / len(rows), strict=True)
    facts = {
        "Model": embeddings.source or portable(str(getattr(encoder, "model", encoder))),
        "Images": rows.describe(),
        "Groups": ", ".join(f"{name} {share:.1%}" for name, share in shares),
        "Protocol": f"top {k} of a target half, {splits} splits, {len(asked)} queries",
        "Inference": "t intervals that carry the sample of images and the splits; the queries and "
        "any trained weights are held fixed",
        "Precision": ", ".join(query.concept for query in gallery.answers),
    }
    if "training" in needs:
        facts["Training"] = f"reimplementations, at the {budget} budget unless given as instances"
    if aside:
        facts["Images"] += f"; {aside:,} are for training, and in every reference half"
    ignored = unused_options(unused, "no method chosen has a use for that")
    found = distinct(left_out, ignored, rows.diagnostics)
    issue(found)
    return Leaderboard(
        nobs=len(rows),
        _title=f"Retrieval skew by {group}",
        _facts=facts,
        diagnosed=found,
        _runs=runs,
        _sampling=len(rows) / (len(rows) - 2 * aside),
    )


def _choose(
    wanted: Any, budget: str, strength: float, corpora: Mapping[str, Any]
) -> tuple[list[Method], list[Diagnostic]]:
    """``base``, ``random`` and the methods asked for; and which of "all" lack their corpus."""
    if wanted is None:
        wanted = [name for name, method in METHODS.items() if "training" not in method.needs]
    if isinstance(wanted, str):
        wanted = wanted.split(",")
    items = [wanted] if isinstance(wanted, Method) else list(wanted)
    optional = [name for name in METHODS if name not in items] if "all" in items else []
    chosen: dict[str, Method] = {}
    left_out = []
    for item in ["base", "random", *optional, *(item for item in items if item != "all")]:
        if isinstance(item, str):
            spelt = item.strip().lower().replace("_", "-")
            kind = METHODS[arguments.choice(spelt, "A method", list(METHODS))]
            make = kind.small if budget == "small" else kind
            method = Calibrated(strength) if kind is Calibrated else make()
        elif isinstance(item, Method) and item.name and item.name not in chosen:
            method = copy.deepcopy(item)
        else:
            raise GapDecompError(f"{item!r} is neither a name nor a Method with a name of its own.")
        lacking = [_CORPORA[own] for own in corpora if own in method.needs and corpora[own] is None]
        if not lacking:
            chosen.setdefault(method.name, method)
        elif item in optional:
            wording = "Left out {method}, which needs {corpus}."
            values = {"method": method.name, "corpus": lacking[0]}
            left_out.append(warning(GapDecompWarning, "method_left_out", wording, **values))
        else:
            raise GapDecompError(f"{method.name} needs {lacking[0]} from the same model.")
    return list(chosen.values()), left_out


def _made(folder: PathLike) -> Path:
    try:
        Path(folder).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise DataError(f"Cannot keep weights in {folder}: {error.strerror}.") from error
    return Path(folder)
