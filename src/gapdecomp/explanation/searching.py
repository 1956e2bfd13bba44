"""What lies behind the leading gaps: their settings, their photos, and the remedies to try."""

import io
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from gapdecomp import errors
from gapdecomp._typing import Array
from gapdecomp.diagnostics import Diagnostic, Diagnostics, note, unused_options, warning
from gapdecomp.embed import images as image_files
from gapdecomp.embed.encoder import Encoder
from gapdecomp.embed.stamps import StoredEmbeddings
from gapdecomp.errors import DataError, GapDecompWarning, IdentificationError, listing
from gapdecomp.explanation.discovery.candidates import CandidatePool, Sources
from gapdecomp.explanation.discovery.findings import SettingSearch, find_settings
from gapdecomp.explanation.discovery.result import Discovery, Origin
from gapdecomp.explanation.discovery.words import restating_words
from gapdecomp.explanation.evidence import EQUIVALENT, GAP, Evidence, noun
from gapdecomp.explanation.gaps import Gap
from gapdecomp.explanation.tasks import Evaluation
from gapdecomp.explanation.trials import try_repairs, try_thresholds
from gapdecomp.inference import rates
from gapdecomp.inference.bootstrap import Bootstrap
from gapdecomp.inference.jobs import gather, stream
from gapdecomp.inputs import coding, ids, vectors
from gapdecomp.inputs.frames import fold, is_missing, resolve
from gapdecomp.results.blocks import Thumbnails, Tile

_MOST_LEVELS = 100  # of a column that is searched unasked
_MOST_WORDS = 3  # in its typical level; more make a caption
_SHOWN = 6  # settings with photos, and photos on a shelf
_PIXELS = 192
_OUTCOMES = {
    rates.WITH_CLASS: ("missed", "recognised"),
    rates.WITHOUT_CLASS: ("false alarms", "rightly rejected"),
    rates.EVERY_IMAGE: ("wrong", "right"),
}


def look_behind(
    say: Evidence, tasks: Sequence[Evaluation], sources: Sources, images: Any, plan: Bootstrap
) -> tuple[Evidence, Diagnostics]:
    """The evidence with all that added. ``sources.embeddings`` is False if none may be made."""

    def task_of(gap: Gap) -> Evaluation:
        own = (task for task in tasks if task.label in (None, gap.measure.level))
        return next(task for task in own if gap.model in task.models)

    embed = sources.embeddings is None
    sources = replace(sources, embeddings=None) if sources.embeddings is False else sources
    if (sampled_by := tasks[0].every.sampled_by) or not say.leading:
        given = {"embeddings and captions": bool(sources), "images": images is not None}
        why = f"with {sampled_by or 'no gap in the errors of a class'}, nothing is searched"
        return replace(say, searched=True), tuple(unused_options(given, why))
    first, task = say.leading[0], task_of(say.leading[0])
    photos = None if images is None else _Photos(task, images, sources)
    found: Diagnostics = ()
    if embed and photos is not None:
        sources, found = photos.embed(sources)
    elif sources.embeddings is None:
        given = {name: getattr(sources, name) is not None for name in ("vocabulary", "encoder")}
        found = tuple(unused_options(given, "there are no vectors to score words on"))
    repairs = None
    if sources.embeddings is not None and say.status != EQUIVALENT:
        try:
            repairs, notes = try_repairs(task, first, sources.embeddings, plan.n_jobs)
        except IdentificationError as error:
            notes = (note("no_repairs", "No repair was tried. {why}", why=str(error)),)
        found += notes
    # One trial for each model: more would give one group several thresholds.
    shown = say.having(GAP, (gap for gap in reversed(say.gaps) if gap.rate.given_truth))
    trials = [try_thresholds(task_of(gap), gap) for gap in {g.model: g for g in shown}.values()]
    discoveries, notes = _search_gaps(task, say, sources, plan.n_jobs)
    rng = stream(plan.seed, 3)
    return replace(
        say,
        trials=list(filter(None, trials)),
        repairs=repairs,
        searched=bool(sources),
        discoveries=discoveries,
        galleries={} if photos is None else photos.galleries(discoveries, first, rng),
    ), found + notes


def _search_gaps(
    task: Evaluation, say: Evidence, sources: Sources, n_jobs: int | None
) -> tuple[dict[Gap, Discovery], Diagnostics]:
    """Each search's outcome is its gap's own rate. Its p-values allow for the other searches.

    With only the table's columns to search, a search that finds nothing is not reported.
    """
    rows, truth, gaps = task.rows, task.truth, say.leading
    named = rows.covariates.variables | rows.settings.variables
    columns = (*named.values(), *_categories(task, sources, named))
    if not (sources or columns):
        return {}, ()
    task = task.on(replace(rows, settings=replace(rows.settings, parts=columns)))
    restating = restating_words(rows, sources.captions, task.true, map(task.predicted, task.models))
    pool = CandidatePool.build(task.rows, sources, [truth.name, *truth.classes.values()], restating)
    workers = n_jobs if len(gaps) > 1 else 1  # the candidates' scores would travel for nothing
    done = gather(partial(_search, task, pool), gaps, workers, label="searches", progress=False)
    count = sum(isinstance(search, SettingSearch) for search in done)
    discoveries, found = {}, list(pool.diagnostics if sources else ())
    for gap, search in zip(gaps, done, strict=True):
        which = say.which(gap) + f" in {gap.model}" * (len(say.rates) > 1)
        if isinstance(search, str):
            wording = "No settings were searched for {gap}. {why}"
            found += [note("not_searched", wording, gap=which, why=search)] * bool(sources)
        elif sources or search.confirmed or search.equally_common:
            level = truth.positive if gap.measure.overall else gap.measure.level
            side = "with" if gap.rate.among == rates.WITH_CLASS else "without"
            among = "all rows" if gap.measure.overall else f"rows {side} {truth.label(level)}"
            name = None if level is None else truth.name
            origin = Origin(name, None, among, gap.rate.better < 0, *sources.given, level)
            discoveries[gap] = Discovery.of(search.one_of(count), origin, which, rows)
            found += (
                Diagnostic(one.code, one.severity, "In the search: {found}", {"found": one})
                for one in (*pool.diagnostics, *search.diagnostics)
                if one.severity and str(one) not in map(str, (*rows.diagnostics, *found))
            )
    return discoveries, tuple(found)


def _categories(task: Evaluation, sources: Sources, named: Collection[str]) -> Iterator[pd.Series]:
    """The table's other columns that describe the images in a few words, as a camera's name does.

    Numbers, yes and no, and the classes' own labels may well be another model's output. So is a
    column that tells a model's prediction, or whether it was right. One with the groups' own
    labels is another reading of the group.
    """
    rows = task.rows
    captions = sources.captions if isinstance(sources.captions, str) else None
    taken = filter(None, [*rows.roles, *named, rows.id, rows.cluster_name, captions])
    used = {resolve(name, rows.frame.columns) for name in taken}
    labels = {*map(fold, [*task.truth.levels, *rows.levels]), *coding.YES_NO}
    for name, values in rows.frame.items():
        if name in used or pd.api.types.is_numeric_dtype(values):
            continue
        with suppress(DataError):  # dates, lists and quantities
            if len(coding.merged_levels(values.head(10 * _MOST_LEVELS))[1]) > _MOST_LEVELS:
                continue
            own = values.iloc[rows.positions]
            codes, levels = coding.merged_levels(own)
            words = [len(str(level).split()) for level in levels]
            few = 1 < len(levels) <= min(_MOST_LEVELS, len(rows) // 20)
            if not few or np.median(words) > _MOST_WORDS or labels & set(map(fold, levels)):
                continue
            outputs = (own for m in map(task.predicted, task.models) for own in (m, m == task.true))
            if coding.is_categorical(own) and not any(_tells(codes, own) for own in outputs):
                absent = is_missing(values)  # a column that nobody asked for must cost no row
                yield values.astype(object).mask(absent, "(missing)") if absent.any() else values


def _tells(codes: Array, values: Array) -> bool:
    """Whether rows with one code always have one value."""
    seen = np.zeros(codes.max() + 2, values.dtype)
    seen[codes] = values
    return bool((seen[codes] == values).all())


def _search(task: Evaluation, pool: CandidatePool, gap: Gap) -> SettingSearch | str:
    """One gap's search, or why there is none."""
    task = task.on(task.rows.pair(gap.group, gap.versus))
    counted, among = gap.measure.flags(task.true, task.predicted(gap.model))
    rows = task.rows.with_values(noun(gap.rate), counted).take(among)
    try:
        return find_settings(rows, noun(gap.rate), pool, marks_errors=gap.rate.better < 0)
    except IdentificationError as error:
        return str(error)


class _Photos:
    """The files of a task's rows. They must be those from which any store's vectors were made."""

    def __init__(self, task: Evaluation, source: Any, sources: Sources) -> None:
        files, wanted = image_files.find(source), task.rows.column(task.rows.id)
        known = pd.Index(list(files), dtype=object)
        found = ids.find(wanted, known)
        if (found < 0).all():
            raise DataError(
                f"No value of {task.rows.id!r} names one of the images: "
                f"{ids.unmatched(wanted, found, known)}. An id is a path within the folder."
            )
        self._task, self._names, paths = task, ids.id_text(wanted), list(files.values())
        self._files = {k: paths[at] for k, at in zip(self._names, found, strict=True) if at >= 0}
        store = sources.embeddings
        stored = isinstance(store, StoredEmbeddings) and store.info["modality"] == "image"
        if stored and (changed := store.changed(self._files, sources.progress)):
            raise DataError(
                f"{len(changed):,} of the images differ from those that the store embedded under "
                f"the same names ({listing(changed, 3)}). Give the folder that was embedded, or "
                "embed this one again with --refresh."
            )

    def embed(self, sources: Sources) -> tuple[Sources, Diagnostics]:
        encoder = sources.encoder
        try:
            if not isinstance(encoder, Encoder):
                encoder = Encoder() if encoder is None else Encoder(encoder)
        except errors.MissingExtraError as error:
            wording = "The images are shown, but were not embedded or searched for settings. {why}"
            return sources, (warning(GapDecompWarning, "not_embedded", wording, why=str(error)),)
        embeddings = encoder.images(self._files, progress=sources.progress)
        wording = "The images were embedded with {model}. To keep the vectors, use gapdecomp embed."
        found = note("embedded", wording, model=vectors.portable(encoder.model))
        return replace(sources, embeddings=embeddings, encoder=encoder), (found,)

    def galleries(
        self, discoveries: dict[Gap, Discovery], largest: Gap, rng: np.random.Generator
    ) -> dict[tuple[Gap, str | None], list[Thumbnails]]:
        """Each confirmed setting's images or, if there is none, those behind the largest gap."""
        positions = self._task.rows.positions
        confirmed = [(gap, s) for gap, found in discoveries.items() for s in found.search.confirmed]
        shelves: dict[tuple[Gap, str | None], list[Thumbnails]] = {}
        for gap, setting in confirmed[:_SHOWN]:
            members = np.searchsorted(positions, discoveries[gap].search.positions[setting.members])
            clearest = self._shelf("Its clearest images", members) if setting.loosely_named else []
            shelves[gap, setting.name] = [*clearest, *self._draw(gap, members, rng)]
        if not any(shelves.values()):
            shelves[largest, None] = list(self._draw(largest, np.arange(len(positions)), rng))
        return {key: own for key, own in shelves.items() if own}

    def _draw(self, gap: Gap, members: Array, rng: np.random.Generator) -> Iterator[Thumbnails]:
        """At random: the worse-served group first, and its errors first."""
        task = self._task
        counted, among = gap.measure.flags(task.true, task.predicted(gap.model))
        is_right = counted == (gap.rate.better > 0)
        for group in gap.sides:
            own = np.sort(members[among[members] & (task.rows.group[members] == group)])
            for right, outcome in enumerate(_OUTCOMES[gap.rate.among]):
                rows = own[is_right[own] == right]
                caption = f"{task.group_labels[group]}, {outcome}: {len(rows):,} of {len(own):,}"
                yield from self._shelf(caption, rng.permutation(rows))

    def _shelf(self, caption: str, rows: Array) -> list[Thumbnails]:
        """The first of these rows whose photos can be read. Without any, there is no shelf."""
        names = (name for name in self._names[rows] if name in self._files)
        tiles = (_tile(name, self._files[name]) for name in names)
        shown = list(islice(filter(None, tiles), _SHOWN))
        return [Thumbnails(caption, shown)] if shown else []


def _tile(name: str, path: Any) -> Tile | None:
    """The image is encoded afresh, so that none of its metadata comes along."""
    out = io.BytesIO()
    try:
        image = image_files.decode(path)
        image.thumbnail((_PIXELS, _PIXELS))
        image.info.clear()
        image.save(out, "JPEG", quality=80)
    except Exception:  # a damaged file can raise nearly anything
        return None
    return Tile(name, out.getvalue())
