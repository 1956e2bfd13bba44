"""The entry points for repairing vectors, and for comparing repairs."""

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from gapdecomp import errors, limits
from gapdecomp._typing import Seed
from gapdecomp.diagnostics import Diagnostic, issue, note, unused_options, warning
from gapdecomp.embed.prompts import Prompter, default_cache
from gapdecomp.embed.scores import check_distinct, with_vectors
from gapdecomp.errors import DataError, GapDecompError, IdentificationError, listing
from gapdecomp.inference.rates import shortage
from gapdecomp.inputs import arguments
from gapdecomp.inputs.coding import WORDS
from gapdecomp.inputs.frames import as_frame, fold
from gapdecomp.inputs.rows import Group, Rows, Variable, prepare
from gapdecomp.inputs.terms import crossing
from gapdecomp.inputs.vectors import REPAIR, Embeddings, unit_rows
from gapdecomp.repairs.fitted import Repair, VectorSpace, as_embeddings
from gapdecomp.repairs.geometry import ReferenceImages
from gapdecomp.repairs.methods import GROUP_NAMES, INFERRED, METHODS, PROMPTS, ClassPrompts
from gapdecomp.repairs.result import RepairComparison
from gapdecomp.repairs.trial import FEWEST_IN_CELL, RepairTrial
from gapdecomp.retrieval.queries import a, name_groups, photo

_ROUGH = 50  # images or clusters, under which a group's mean is a seventh of the radius out
_MAPS = ("geometry", "tangent", "whitened", "projection")
_PERSON = re.compile(r"\b(?:(an?) )?person\b", re.IGNORECASE)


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
    id, rng
        As in ``decompose``. Nothing here is random, so ``rng`` changes nothing.

    Examples
    --------
    >>> import gapdecomp
    >>> df, vectors = gapdecomp.datasets.simulate_cooking(1000, vectors=True)
    >>> gapdecomp.repair(vectors, df, group="gender").transform(vectors).vectors.shape
    (1000, 64)
    """
    needs, _, fit_map, _ = METHODS[arguments.choice(method, "method", _MAPS)]
    assert fit_map is not None
    given = as_embeddings(embeddings)
    if done := given.info.get(REPAIR):
        raise errors.ModelError(
            f"These vectors are already repaired ({done}). Start from the original ones; to repair "
            "for two columns, give both as group."
        )
    name, rows = _prepare(data, given, [], group, cluster, id)
    if thin := shortage(rows, FEWEST_IN_CELL, clusters=True):
        raise IdentificationError(f"{thin}. Merge or drop levels.")
    vectors = rows.unit_vectors(embeddings)
    images = ReferenceImages(vectors, rows.group, rows.keys.ranked_units(vectors, rows.group))
    if images.radius < 1e-6:
        raise IdentificationError("Within each group the vectors are all the same.")
    issue(rows.diagnostics)
    if thin := shortage(rows, _ROUGH, clusters=True):
        wording = "{thin} for the repair to know its mean well. Add images of that group."
        issue([warning(errors.SmallSampleWarning, "small_group", wording, thin=thin)])
    counts = dict(zip(map(str, rows.levels), np.bincount(rows.group).tolist(), strict=True))
    accuracy = images.group_model[2] if INFERRED in needs else None
    return Repair(method, name, counts, accuracy, VectorSpace.of(given), fit_map(images))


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
    id, rng, n_jobs, progress
        As in ``decompose``. Nothing here is random, so ``rng`` changes nothing.

    Examples
    --------
    >>> import gapdecomp
    >>> df, vectors = gapdecomp.datasets.simulate_cooking(1000, vectors=True)
    >>> tried = gapdecomp.compare_repairs(vectors, df, group="gender", classes="cooking")
    >>> tried.table["method"].tolist()
    ['probe', 'prototypes', 'balanced-probe', 'probe-thresholds']
    """
    given, names = as_embeddings(embeddings), arguments.names(classes)
    if not names:
        raise DataError("classes must name at least one 0/1 column.")
    limits.check(len(names), limits.CLASSES, "Classes")
    pairs = classes.items() if isinstance(classes, Mapping) else ()
    sides = {str(name): _sides(name, pair) for name, pair in pairs}
    column, rows = _prepare(data, given, names, group, cluster, id)
    words = name_groups(rows.levels, group_names, column)
    # No prompt can name groups that are only codes, or a yes and a no.
    own = set(words) - set((group_names or {}).values())
    named = not any(len(w) < 2 or re.search(r"[\d=]", w) or fold(w) in WORDS for w in own)
    chosen, not_tried = _choose(methods, bool(sides), named, bool(given.info.get(REPAIR)))
    if not any(GROUP_NAMES in METHODS[key].needs for key in chosen):
        words = []
    unused = {
        "group_names": bool(group_names) and not words,
        "encoder": bool(encoder) and not sides,
    }
    ignored = unused_options(unused, "no method tried has a use for that")
    trial, prompts = RepairTrial(rows, embeddings, names, chosen), {}
    if sides := {name: sides[name] for name in trial.classes if sides}:
        prompter = Prompter(given, encoder, cache=default_cache(), progress=progress)
        prompts = _embedded(sides, [word.replace(" * ", " ") for word in words], prompter)
    result = trial.run(prompts, (*rows.diagnostics, *not_tried, *ignored), n_jobs, progress)
    issue(result.diagnosed)
    return result


def _prepare(
    data: Any, vectors: Embeddings, classes: list[str], group: Any, cluster: Any, id: str
) -> tuple[str, Rows]:
    every = Group(crossing(arguments.names(group)), every=True)
    variables = [Variable(name, "binary", "class") for name in classes]
    rows = prepare(as_frame(data), variables, group=every, cluster=cluster, id=id)
    rows = with_vectors(rows, vectors).in_present_groups()
    rows.against(None)  # refuses a single group, and too many
    return every.name, rows


def _sides(name: Any, pair: Any) -> list[list[str]]:
    given = pair if isinstance(pair, tuple | list) else ()
    sides = [list(own) if isinstance(own, tuple | list) else [own] for own in given]
    texts = all(isinstance(text, str) and text.strip() for own in sides for text in own)
    if len(sides) != 2 or not all(sides) or not texts:
        raise DataError(
            f"The class {name!r} needs a pair, (prompts for it, prompts against it), each a text "
            f"or a list of texts, not {listing([pair])}."
        )
    if both := set(sides[0]) & set(sides[1]):
        raise DataError(f"{listing(both)} is both for and against {name!r}.")
    return sides


def _choose(
    methods: Any, prompted: bool, named: bool, repaired: bool
) -> tuple[list[str], list[Diagnostic]]:
    """The baseline and the methods asked for. By default all that can run, with notes on others."""
    baseline = "nearest-prompt" if prompted else "probe"
    by_obstacle: dict[str, list[str]] = defaultdict(list)
    for key in METHODS if methods is None else arguments.names(methods):
        needs, _, geometry, _ = METHODS[arguments.choice(key, "method", list(METHODS))]
        obstacles = {
            "the classes have no prompts": PROMPTS in needs and not prompted,
            "the groups need words, from group_names": GROUP_NAMES in needs and not named,
            "these vectors are already repaired": geometry and repaired,
        }
        by_obstacle[next(filter(obstacles.get, obstacles), "")].append(key)
    chosen = list(dict.fromkeys([baseline, *by_obstacle.pop("", [])]))
    reasons = [f"{', '.join(keys)}, since {why}." for why, keys in by_obstacle.items()]
    if reasons and methods is not None:
        raise GapDecompError(f"Cannot try {reasons[0]}")
    if len(chosen) < 2:
        raise GapDecompError(f"methods must name one to set beside the baseline, {baseline}.")
    return chosen, [note("not_tried", "Not tried: {reason}", reason=reason) for reason in reasons]


def variant(prompt: str, group: str) -> str:
    """The prompt with a group named: before the word person, or else at the end."""
    person = f"{group} person"
    text, found = _PERSON.subn(lambda match: a(person) if match[1] else person, prompt, count=1)
    return text if found else f"{prompt.rstrip('.')}, with {a(person)}"


def _embedded(
    sides: dict[str, list[list[str]]], groups: list[str], prompter: Prompter
) -> dict[str, ClassPrompts]:
    """Each prompt is followed by its variants, and all are embedded in one call."""
    texts = [photo(f"{group} person") for group in groups]
    for prompt in (prompt for own in sides.values() for side in own for prompt in side):
        texts += [prompt, *(variant(prompt, group) for group in groups)]
    people, rest = np.split(prompter(texts, raw=True), [len(groups)])
    rest, found = rest.reshape(-1, 1 + len(groups), rest.shape[1]), {}
    for name, (inside, outside) in sides.items():
        own, rest = np.split(rest, [len(inside) + len(outside)])
        flags = np.arange(len(own)) < len(inside)
        found[name] = ClassPrompts(own[:, 0], flags, own[:, 1:], unit_rows(people))
        check_distinct([name, f"not {name}"], found[name].prototypes)
    return found
