"""Which settings lie behind a gap."""

import re
from dataclasses import replace
from typing import Any

import numpy as np

from gapdecomp import limits
from gapdecomp._typing import Seed
from gapdecomp.diagnostics import distinct, issue, unused_options
from gapdecomp.errors import GapDecompError, IdentificationError
from gapdecomp.explanation.discovery.candidates import CandidatePool, Sources
from gapdecomp.explanation.discovery.findings import find_settings
from gapdecomp.explanation.discovery.result import Discovery, Origin
from gapdecomp.explanation.discovery.words import restating_words
from gapdecomp.inputs import arguments, coding, frames, terms
from gapdecomp.inputs.rows import Group, Variable, prepare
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
    focal, reference, untreated, weights, cluster, id, rng
        As in ``decompose``. The halves follow the clusters or the ids, so ``rng`` has no effect.
    encoder : Encoder or model name, optional
        Embeds the vocabulary. By default, the model that made the embeddings.
    progress : bool
        Show on stderr the progress of embedding words that are not in the cache.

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
    frame = frames.as_frame(data)
    has_class = not isinstance(formula, str) or "~" in re.sub("`[^`]*`", "", formula)
    shape = "outcome ~ class | group" if has_class else "outcome | group"
    parsed = terms.parse(formula, shape, frame.columns)
    outcome, name = parsed.left[0], next(iter(parsed.right), None)
    side = _AMONG[arguments.choice(among or ("class" if name else "all"), "among", list(_AMONG))]
    if side is not None and not name:
        raise GapDecompError(f"among={among!r} needs a class: 'outcome ~ class | group'.")

    every = prepare(
        frame,
        [Variable(name, "class", "class", untreated=untreated)] if name else [],
        group=Group(parsed.group, focal, reference),
        settings=candidates,
        weights=weights,
        cluster=cluster,
        id=id,
    )
    scope, which = every, "all rows"
    if name and side is not None:
        scope, which = every.take(every[name] == side), f"rows {('without', 'with')[side]} {name}"
    if not len(scope):
        raise IdentificationError(f"There are no {which} to search.")
    measured = [Variable(outcome, "number", "outcome")]
    rows = scope.require(measured)
    excluded = arguments.names(() if exclude is None else exclude)
    restating: frozenset[str] = frozenset()
    if name:  # and the class's value, where that is a word
        excluded += [name, *every.column(name)[every[name] == 1].head(1).astype(str)]
    if name and captions is not None and coding.is_binary(rows[outcome]):
        both = every.require(measured)  # the class and the outcome tell the prediction
        predicted = np.where(both[outcome] == (correct_value != 0), both[name], 1 - both[name])
        restating = restating_words(both, captions, both[name], [predicted])
    pool = CandidatePool.build(rows, sources, excluded, restating)
    search = find_settings(rows, outcome, pool, top=top, marks_errors=correct_value == 0)

    embeds = embeddings is not None and not isinstance(vocabulary, Embeddings)
    unused = [
        ("encoder", encoder, embeds, "no text is embedded"),
        ("exclude", exclude, bool(sources), "no words are searched"),
        ("untreated", untreated, has_class, "the formula has no class"),
        ("correct_value", correct_value, search.binary, f"{outcome} is not a 0/1 outcome"),
    ]
    found = (unused_options({k: v is not None and not used}, why) for k, v, used, why in unused)
    search = replace(search, diagnostics=distinct(*found, pool.diagnostics, search.diagnostics))
    origin = Origin(name, untreated, which, search.binary and correct_value == 0, *sources.given)
    used = every.describe(not_searched=len(every) - len(search.ids))
    gap = f"the gap in {outcome} by {parsed.group}, among {which}"
    result = Discovery.of(search, origin, gap, rows, Rows=used)
    issue(result.diagnosed)
    return result
