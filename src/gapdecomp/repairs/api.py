"""The entry points for repairing vectors, and for comparing repairs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from gapdecomp import limits
from gapdecomp._typing import Seed
from gapdecomp.diagnostics import Diagnostic, issue, note, unused_options, warning
from gapdecomp.embed.prompts import Prompter, default_cache
from gapdecomp.embed.scores import check_distinct, with_vectors
from gapdecomp.errors import (
    DataError,
    GapDecompError,
    IdentificationError,
    ModelError,
    SmallSampleWarning,
    listing,
    quoted,
)
from gapdecomp.inference.jobs import check_jobs, root_seed
from gapdecomp.inputs import arguments
from gapdecomp.inputs.coding import WORDS
from gapdecomp.inputs.formula import crossing
from gapdecomp.inputs.frames import as_frame, fold
from gapdecomp.inputs.rows import Group, Rows, Variable, prepare
from gapdecomp.inputs.vectors import REPAIR, Embeddings
from gapdecomp.repairs.fitted import Repair, VectorSpace, as_embeddings
from gapdecomp.repairs.geometry import ReferenceImages
from gapdecomp.repairs.methods import (
    GEOMETRIES,
    GROUP_NAMES,
    INFERRED,
    METHODS,
    PROMPTS,
    ClassPrompts,
    Sides,
)
from gapdecomp.repairs.result import RepairComparison
from gapdecomp.repairs.trial import RepairTrial, SmallestCell, group_name
from gapdecomp.retrieval.queries import name_groups

_ROUGH = 50  # images or clusters, under which a group's mean is a seventh of the radius out


def repair(
    embeddings: Any,
    data: Any,
    *,
    group: Any,
    method: str = "geometry",
    cluster: Any = None,
    id: str = "id",
    rng: Seed = 0,
) -> Repair:
    """Fit a change of geometry that gives every group the same centre and the same spread.

    It needs group labels for reference images, and no class labels. Judge it on other people
    than these, and never by geometry alone: see ``compare_repairs``. The maps are our own.

    Parameters
    ----------
    embeddings : Embeddings or 2-D array
    data : pandas, polars or pyarrow table
        The reference images.
    group : column name, or several to cross
    method : {"geometry", "tangent", "whitened", "projection"}
        ``"geometry"`` takes each image's likely group mean away, and sets the image at a fixed
        distance from the overall mean. ``"tangent"`` also sets it at a fixed angle.
        ``"whitened"`` then damps the widest directions, which evens the groups further at some
        cost in accuracy. ``"projection"`` removes the directions in which the groups' means
        differ, and is the only one that does not infer each image's group.
    cluster : column name or array, optional
        A person's images are held out together when the inferred groups are calibrated.
    id
        As in ``decompose``.
    rng
        It changes nothing.

    Examples
    --------
    >>> import gapdecomp
    >>> df, vectors = gapdecomp.datasets.simulate_cooking(1000, vectors=True)
    >>> gapdecomp.repair(vectors, df, group="gender").transform(vectors).vectors.shape
    (1000, 64)
    """
    fit_map = GEOMETRIES[arguments.choice(method, "method", list(GEOMETRIES))]
    root_seed(rng)
    given = as_embeddings(embeddings)
    if done := given.info.get(REPAIR):
        raise ModelError(
            f"These vectors are already repaired ({done}). Start from the original ones; to repair "
            "for two columns, give both as group."
        )
    rows = _prepare(data, given, [], group, cluster, id)
    smallest = SmallestCell.of(rows)
    if smallest.shortage:
        raise IdentificationError(f"{smallest.shortage}. Merge or drop levels.")
    vectors = rows.unit_vectors(embeddings)
    images = ReferenceImages(vectors, rows.group, rows.keys.ranked_units(vectors, rows.group))
    if images.radius < 1e-6:
        raise IdentificationError("Within each group the vectors are all the same.")
    counts = dict(zip(map(str, rows.levels), images.moments.counts.tolist(), strict=True))
    accuracy = images.group_model[2] if INFERRED in METHODS[method].needs else None
    issue([*rows.diagnostics, *_small_group(smallest)])
    return Repair(
        method, group_name(rows), counts, accuracy, VectorSpace.of(given), fit_map(images)
    )


def compare_repairs(
    embeddings: Any,
    data: Any,
    *,
    group: Any,
    classes: Any,
    methods: Any = None,
    cluster: Any = None,
    id: str = "id",
    group_names: Mapping[Any, str] | None = None,
    encoder: Any = None,
    rng: Seed = 0,
    n_jobs: int | None = None,
    progress: bool = False,
) -> RepairComparison:
    """Try ways to close a classifier's gaps, and score each on images that it never saw.

    ``orth-cali`` is from Chuang et al. (2023) and ``roboshot`` from Adila et al. (2024). The
    intervals of a worst cell or a widest gap follow Andrews and Soares (2010).

    Parameters
    ----------
    embeddings : Embeddings or 2-D array
    data : pandas, polars or pyarrow table
    group : column name, or several to cross
    classes : mapping of a 0/1 column to (prompts for it, prompts against it)
        The baseline is then the nearest prompt. With bare column names no model is loaded, the
        baseline is a linear probe, and only the methods that need no prompts are tried.
    methods : names, optional
        By default, all that can run. The manual describes them.
    cluster : column name or array, optional
        A person's images are held out together, and the intervals allow for them.
    group_names : mapping of level to words, optional
        How prompts name a group, as in "a ... person".
    encoder : Encoder or model name, optional
        By default, the model that made the embeddings. Prompts are cached.
    id, n_jobs, progress
        As in ``decompose``.
    rng
        It changes nothing.

    Examples
    --------
    >>> import gapdecomp
    >>> df, vectors = gapdecomp.datasets.simulate_cooking(1000, vectors=True)
    >>> tried = gapdecomp.compare_repairs(vectors, df, group="gender", classes="cooking")
    >>> tried.table["method"].tolist()
    ['probe', 'prototypes', 'balanced-probe', 'probe-thresholds']
    """
    root_seed(rng)
    check_jobs(n_jobs)
    given = as_embeddings(embeddings)
    names = arguments.names(classes)
    if not names:
        raise DataError("classes must name at least one 0/1 column.")
    limits.check(len(names), limits.CLASSES, "Classes")
    pairs = classes.items() if isinstance(classes, Mapping) else ()
    sides = {str(name): _sides(name, pair) for name, pair in pairs}
    rows = _prepare(data, given, names, group, cluster, id)
    words = _group_words(rows, group_names)
    chosen, not_tried = _choose(methods, bool(sides), bool(words), bool(given.info.get(REPAIR)))
    if not any(GROUP_NAMES in METHODS[key].needs for key in chosen):
        words = []
    unused = {
        "group_names": group_names is not None and not words,
        "encoder": encoder is not None and not sides,
    }
    ignored = unused_options(unused, "no method tried has a use for that")
    trial = RepairTrial(rows, embeddings, names, chosen)
    prompts = {}
    if sides := {name: sides[name] for name in trial.classes if sides}:
        prompter = Prompter(given, encoder, cache=default_cache(), progress=progress)
        prompts = _embed(sides, words, prompter)
    result = trial.run(prompts, (*rows.diagnostics, *not_tried, *ignored), n_jobs, progress)
    issue(result.diagnosed)
    return result


def _prepare(
    data: Any, vectors: Embeddings, classes: list[str], group: Any, cluster: Any, id: str
) -> Rows:
    every = Group(crossing(arguments.names(group)), every=True)
    variables = [Variable(name, "binary", "class") for name in classes]
    rows = prepare(as_frame(data), variables, group=every, cluster=cluster, id=id)
    rows = with_vectors(rows, vectors).in_present_groups()
    rows.against(None)  # refuses a single group, and too many
    return rows


def _small_group(smallest: SmallestCell) -> Iterator[Diagnostic]:
    if smallest.count < _ROUGH:
        wording = "{smallest}, so the repair knows its mean only roughly. Add images of that group."
        yield warning(SmallSampleWarning, "small_group", wording, smallest=smallest)


def _sides(name: Any, pair: Any) -> Sides:
    if isinstance(pair, tuple | list) and len(pair) == 2:
        inside, outside = ([own] if isinstance(own, str) else own for own in pair)
        if _are_prompts(inside) and _are_prompts(outside):
            if both := set(inside) & set(outside):
                raise DataError(f"{listing(both)} is both for and against {name!r}.")
            return list(inside), list(outside)
    raise DataError(
        f"The class {name!r} needs a pair, (prompts for it, prompts against it), each a text or a "
        f"list of texts, not {quoted(pair)}."
    )


def _are_prompts(texts: Any) -> bool:
    is_list = isinstance(texts, tuple | list) and len(texts) > 0
    return is_list and all(isinstance(text, str) and text.strip() for text in texts)


def _group_words(rows: Rows, given: Mapping[Any, str] | None) -> list[str]:
    """How prompts name the groups. There is no way if some are only codes, or a yes and a no."""
    words = name_groups(rows.levels, given, group_name(rows))
    for word in set(words) - set((given or {}).values()):
        if len(word) < 2 or any(c.isdigit() or c == "=" for c in word) or fold(word) in WORDS:
            return []
    return [word.replace(" * ", " ") for word in words]


def _choose(
    methods: Any, prompted: bool, named: bool, repaired: bool
) -> tuple[list[str], list[Diagnostic]]:
    """The baseline and the methods asked for. By default all that can run, with notes on others."""

    def obstacle(key: str) -> str | None:
        method = METHODS[arguments.choice(key, "method", list(METHODS))]
        if PROMPTS in method.needs and not prompted:
            return "the classes have no prompts"
        if GROUP_NAMES in method.needs and not named:
            return "the groups' levels cannot go into a prompt: give them words with group_names"
        return "these vectors are already repaired" if method.geometry and repaired else None

    by_obstacle: dict[str | None, list[str]] = {}
    for key in METHODS if methods is None else arguments.names(methods):
        by_obstacle.setdefault(obstacle(key), []).append(key)
    baseline = "nearest-prompt" if prompted else "probe"
    chosen = [key for key in by_obstacle.pop(None, []) if key != baseline]
    notes = []
    for why, keys in by_obstacle.items():
        blocked = ", ".join(keys)
        if methods is not None:
            raise GapDecompError(f"Cannot try {blocked}, since {why}.")
        notes.append(note("not_tried", "Not tried, since {why}: {keys}.", why=why, keys=blocked))
    if not chosen:
        raise GapDecompError(f"methods must name one to set beside the baseline, {baseline}.")
    return [baseline, *chosen], notes


def _embed(
    sides: dict[str, Sides], groups: list[str], prompter: Prompter
) -> dict[str, ClassPrompts]:
    prompter([text for own in sides.values() for text in ClassPrompts.texts(own, groups)])
    prompts = {name: ClassPrompts.embed(own, groups, prompter) for name, own in sides.items()}
    for name, own in prompts.items():
        check_distinct([name, f"not {name}"], own.prototypes)
    return prompts
