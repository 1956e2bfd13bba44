"""Which settings lie behind a gap."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from gapdecomp import limits
from gapdecomp._typing import Seed
from gapdecomp.diagnostics import distinct, issue, unused_options
from gapdecomp.errors import GapDecompError, IdentificationError
from gapdecomp.explanation.discovery.candidates import CandidatePool, Sources
from gapdecomp.explanation.discovery.findings import SettingSearch, find_settings
from gapdecomp.explanation.discovery.result import Discovery, Origin
from gapdecomp.explanation.discovery.words import restating_words
from gapdecomp.inference.jobs import root_seed
from gapdecomp.inputs import arguments
from gapdecomp.inputs.coding import is_binary
from gapdecomp.inputs.formula import parse
from gapdecomp.inputs.frames import as_frame
from gapdecomp.inputs.rows import Group, Rows, Variable, prepare, used_of
from gapdecomp.inputs.vectors import Embeddings

_AMONG = {"class": 1, "others": 0, "all": None}  # the class's value in the rows to search


def discover(
    formula: str,
    data: Any,
    *,
    embeddings: Any = None,
    vocabulary: Any = None,
    captions: Any = None,
    candidates: Any = None,
    top: int = 5,
    among: str | None = None,
    exclude: Any = None,
    focal: Any = None,
    reference: Any = None,
    untreated: Any = None,
    correct_value: int | None = None,
    weights: Any = None,
    cluster: Any = None,
    id: str = "id",
    encoder: Any = None,
    rng: Seed = 0,
    progress: bool = False,
) -> Discovery:
    """Search for the settings behind a gap, and confirm them on held-out rows.

    A setting's contribution is (its share of the focal group - its share of the reference) times
    its effect on the outcome within groups. Half of the rows are searched. The other half gives
    every estimate and test. A setting is confirmed if both factors differ from zero, at 5% after
    Holm's adjustment. That is an association: the setting need not cause the errors. The search is
    this package's own.

    Parameters
    ----------
    formula : str
        ``"correct ~ cooking | gender"`` for the images of a class, or ``"correct | gender"`` for
        all rows.
    data : pandas, polars or pyarrow table
    embeddings : Embeddings or array, optional
        The images' vectors, on which ``vocabulary`` is scored. If their model reads no text, or
        is not recorded, clusters of similar images take the place of words.
    vocabulary : optional
        Words or phrases, or the path of a file of them, each embedded as "a photo of ..."; a
        mapping of name to your own prompts; or Embeddings of texts whose ids are their names. The
        default is about a thousand model-written words. Vectors of texts are cached on disk.
    captions : column name, optional
        A text, or a list of texts, per row. Its words are candidates.
    candidates : names of columns, or a frame, optional
        Your own: binary, categorical (each level) or numeric (the high end and the low end).
    top : int
        The most settings to test.
    among : {"class", "others", "all"}, optional
        The rows to search: those with the class (misses; the default if the formula has one),
        those without it (false alarms), or all.
    exclude : words, optional
        Left out of the vocabulary and the captions, as the group's and the class's names are.
    correct_value : {1, 0}, optional
        The outcome's value for a right answer, so that the summary can call a setting hard or easy.
    focal, reference, untreated, weights, cluster, id
        As in ``decompose``. A cluster stays whole in one half.
    encoder : Encoder or model name, optional
        Embeds the vocabulary. By default, the model that made the embeddings.
    rng : int, Generator or None
        Has no effect. The halves come from the clusters, the ids, or else the rows' content.
    progress : bool
        Show on stderr the progress of embedding words that are not in the cache.

    Returns
    -------
    Discovery

    Examples
    --------
    >>> import gapdecomp
    >>> df = gapdecomp.datasets.simulate_cooking(5000)
    >>> found = gapdecomp.discover("correct ~ cooking | gender", df, candidates="outdoors")
    >>> found.table[["setting", "confirmed"]]
        setting  confirmed
    0  outdoors       True
    """
    arguments.count(top, "top", low=1, high=limits.SETTINGS)
    if correct_value not in (None, 0, 1):
        raise GapDecompError(f"correct_value must be 1 or 0, not {correct_value!r}.")
    sources = Sources(embeddings, vocabulary, captions, encoder, progress)
    if vocabulary is not None and embeddings is None:
        raise GapDecompError("A vocabulary is scored on the images' vectors, so give embeddings.")
    if not sources and candidates is None:
        raise GapDecompError("There is nothing to search. Give embeddings, captions or candidates.")
    root_seed(rng)
    frame = as_frame(data)
    has_class = not isinstance(formula, str) or "~" in re.sub("`[^`]*`", "", formula)
    shape = "outcome ~ class | group" if has_class else "outcome | group"
    parsed = parse(formula, shape, frame.columns)
    outcome, classes = parsed.left[0], parsed.right
    if among is None:
        among = "class" if classes else "all"
    side = _AMONG[arguments.choice(among, "among", list(_AMONG))]
    if side is not None and not classes:
        raise GapDecompError(f"among={among!r} needs a class: 'outcome ~ class | group'.")

    every = prepare(
        frame,
        [Variable(name, "class", "class", untreated=untreated) for name in classes],
        group=Group(parsed.group, focal, reference),
        settings=candidates,
        weights=weights,
        cluster=cluster,
        id=id,
    )
    scope = every if side is None else every.take(every[classes[0]] == side)
    which = "all rows" if side is None else f"rows {('without', 'with')[side]} {classes[0]}"
    if not len(scope):
        raise IdentificationError(f"There are no {which} to search.")
    rows = scope.require([Variable(outcome, "number", "outcome")])
    excluded = [*classes, *arguments.names(() if exclude is None else exclude)]
    for name in classes:  # the class's value, where that is a word
        excluded += every.column(name)[every[name] == 1].head(1).astype(str).tolist()
    restating: frozenset[str] = frozenset()
    if captions is not None and classes and is_binary(rows[outcome]):
        restating = _restating(every, classes[0], outcome, captions, correct_value != 0)
    pool = CandidatePool.build(rows, sources, excluded, restating)
    search = find_settings(rows, outcome, pool, top=top, marks_errors=correct_value == 0)

    embeds = embeddings is not None and not isinstance(vocabulary, Embeddings)
    unused = [
        ("encoder", encoder, embeds, "no text is embedded"),
        ("exclude", exclude, bool(sources), "no words are searched"),
        ("untreated", untreated, has_class, "the formula has no class"),
        ("correct_value", correct_value, search.binary, f"{outcome} is not a 0/1 outcome"),
    ]
    result = Discovery(
        nobs=len(search.ids),
        _title=f"Settings behind the gap in {outcome} by {parsed.group}, among {which}",
        _facts=_facts(search, rows, len(every) - len(scope)),
        diagnosed=distinct(
            *(unused_options({k: v is not None and not used}, why) for k, v, used, why in unused),
            rows.diagnostics,
            pool.diagnostics,
            search.diagnostics,
        ),
        search=search,
        origin=Origin(
            class_name=next(iter(classes), None),
            untreated=untreated,
            among=which,
            marks_errors=search.binary and correct_value == 0,
            had_embeddings=embeddings is not None,
            had_captions=captions is not None,
        ),
    )
    issue(result.diagnosed)
    return result


def _restating(every: Rows, name: str, outcome: str, captions: Any, right: int) -> frozenset[str]:
    """The class and the outcome tell the prediction, in the rows that are not searched too."""
    rows = every.require([Variable(outcome, "number", "outcome")])
    predicted = np.where(rows[outcome] == right, rows[name], 1 - rows[name])
    return restating_words(rows, captions, rows[name], [predicted])


def _facts(search: SettingSearch, rows: Rows, not_searched: int) -> dict[str, str]:
    total = len(rows.frame)
    used = len(search.ids)
    held = int(search.held_out.sum())
    facts = {
        "Gap": str(rows.contrast),
        "Rows": used_of(
            used,
            total,
            dropped=total - used - not_searched - rows.in_other_groups,
            in_other_groups=rows.in_other_groups,
            on_the_other_side_of_the_class=not_searched,
        ),
        "Halves": f"{used - held:,} searched; {held:,} held out, which give every number",
        "Candidates": search.searched,
    }
    if rows.weights_name:
        facts["Weights"] = rows.weights_name
    tests = "confirmed if p < 0.05 after Holm's adjustment; intervals are not adjusted"
    return facts | {"Inference": "; ".join(filter(None, [tests, rows.clustered_by]))}
