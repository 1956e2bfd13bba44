"""The entry points for repairing vectors, and for comparing repairs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from gapdecomp import limits
from gapdecomp._remarks import Remarks
from gapdecomp._typing import Seed
from gapdecomp.diagnostics import unused_options
from gapdecomp.embed.prompts import Prompter, default_cache
from gapdecomp.embed.scores import check_distinct
from gapdecomp.errors import IdentificationError, ModelError
from gapdecomp.inference.jobs import check_jobs, root_seed
from gapdecomp.inputs import arguments
from gapdecomp.inputs.formula import crossing
from gapdecomp.inputs.frames import as_frame
from gapdecomp.inputs.rows import Group, Rows, Variable, prepare
from gapdecomp.inputs.vectors import REPAIR
from gapdecomp.repairs import choosing
from gapdecomp.repairs.fitted import Repair
from gapdecomp.repairs.mapping import GEOMETRIES, VectorMap
from gapdecomp.repairs.methods import GROUP_NAMES, METHODS
from gapdecomp.repairs.origin import VectorSpace, as_embeddings
from gapdecomp.repairs.prompted import ClassPrompts, Sides, texts_needed
from gapdecomp.repairs.reference import ReferenceImages
from gapdecomp.repairs.result import RepairComparison
from gapdecomp.repairs.sizes import check_group_sizes, group_name, units_of, usable_classes
from gapdecomp.repairs.trial import RepairTrial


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
    than these, and never by geometry alone: see ``compare_repairs``.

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
    id, rng
        As in ``decompose``.

    Returns
    -------
    Repair

    Raises
    ------
    DataError
        If a column is missing or unusable, or an id has no vector.
    IdentificationError
        If a group has fewer than ten images, or clusters, or no group's vectors vary.
    LimitError
        If there are too many groups.
    ModelError
        If the vectors are already repaired.
    GapDecompError
        If ``method`` is unknown.

    References
    ----------
    These transformations are this package's own.

    Examples
    --------
    >>> import gapdecomp
    >>> df, vectors = gapdecomp.datasets.simulate_cooking(1000, vectors=True)
    >>> fitted = gapdecomp.repair(vectors, df, group="gender")
    >>> len(fitted.transform(vectors))
    1000
    """
    arguments.choice(method, "method", GEOMETRIES)
    seed = root_seed(rng)
    given = as_embeddings(embeddings)
    if done := given.info.get(REPAIR):
        raise ModelError(
            f"These vectors are already repaired ({done}). Start from the original ones; to repair "
            "for two columns, give both as group."
        )
    remarks = Remarks()
    rows = _prepare(data, [], group, cluster, id, remarks)
    check_group_sizes(rows, remarks)
    images = ReferenceImages(rows.unit_vectors(embeddings), rows.group, units_of(rows), seed)
    if images.radius < 1e-6:
        raise IdentificationError("Within each group the vectors are all the same.")
    fitted = Repair(
        method,
        group_name(rows),
        dict(zip(map(str, rows.levels), images.moments.counts.tolist(), strict=True)),
        None if method == "projection" else images.model.accuracy,
        VectorSpace.of(given),
        VectorMap.fit(images, method),
    )
    remarks.emit()
    return fitted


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
    id : str
        The column on which the embeddings are joined.
    group_names : mapping of level to words, optional
        How prompts name a group, as in "a ... person".
    encoder : Encoder or model name, optional
        By default, the model that made the embeddings. Prompts are cached.
    rng, n_jobs, progress
        As in ``decompose``.

    Returns
    -------
    RepairComparison

    Raises
    ------
    DataError
        If a column is missing or unusable, a class's prompts are malformed, or an id has no vector.
    IdentificationError
        If in every class some group has fewer than ten images, or clusters, with it or without.
    LimitError
        If there are too many classes or groups.
    ModelError
        If the prompts cannot be embedded by the model that made the vectors.
    MissingExtraError
        If prompts must be embedded, and the ``embed`` extra is not installed.
    GapDecompError
        If a method is unknown, or cannot run with what was given.

    References
    ----------
    Chuang et al. (2023) for ``orth-cali``, Adila et al. (2024) for ``roboshot``, and Andrews and
    Soares (2010) for the intervals of a worst cell or a widest gap.

    Examples
    --------
    >>> import gapdecomp
    >>> df, vectors = gapdecomp.datasets.simulate_cooking(1000, vectors=True)
    >>> tried = gapdecomp.compare_repairs(
    ...     vectors, df, group="gender", classes="cooking", methods="prototypes"
    ... )
    >>> tried.table["method"].tolist()
    ['probe', 'prototypes']
    """
    seed = root_seed(rng)
    check_jobs(n_jobs)
    given = as_embeddings(embeddings)
    remarks = Remarks()
    names, sides = choosing.read_classes(classes)
    limits.check(len(names), limits.CLASSES, "Classes")
    variables = [Variable(name, "binary", "class") for name in names]
    rows = _prepare(data, variables, group, cluster, id, remarks)
    words = choosing.group_words(rows, group_names)
    chosen = choosing.choose_methods(methods, given, bool(sides), words is not None, remarks)
    if not any(GROUP_NAMES in METHODS[key].needs for key in chosen):
        words = None
    unused = {
        "group_names": group_names is not None and words is None,
        "encoder": encoder is not None and not sides,
    }
    remarks.extend(unused_options(unused, "no method tried has a use for that"))
    names, skipped = usable_classes(rows, names, remarks)
    prompts = {}
    if sides:
        prompter = Prompter(given, encoder, cache=default_cache(), progress=progress)
        prompts = _embed({name: sides[name] for name in names}, words or [], prompter)
    trial = RepairTrial(rows, embeddings, names, skipped, chosen, seed, prompts)
    result = trial.run(remarks, n_jobs, progress)
    remarks.emit()
    return result


def _prepare(
    data: Any, variables: list[Variable], group: Any, cluster: Any, id: str, remarks: Remarks
) -> Rows:
    every = Group(crossing(arguments.names(group)), every=True)
    rows = prepare(as_frame(data), variables, group=every, cluster=cluster, id=id)
    remarks.extend(rows.diagnostics)
    rows = rows.in_present_groups()
    rows.against(None)  # refuses a single group, and too many
    return rows


def _embed(
    sides: dict[str, Sides], groups: list[str], prompter: Prompter
) -> dict[str, ClassPrompts]:
    prompter([text for own in sides.values() for text in texts_needed(own, groups)])
    prompts = {name: ClassPrompts.embed(own, groups, prompter) for name, own in sides.items()}
    for name, own in prompts.items():
        check_distinct([name, f"not {name}"], own.prototypes)
    return prompts
