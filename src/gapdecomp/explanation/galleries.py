"""The rows' photos: their vectors, and thumbnails of those that a model got wrong and right."""

from __future__ import annotations

import io
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from gapdecomp._typing import Array
from gapdecomp.diagnostics import Diagnostics, note, warning
from gapdecomp.embed import images as image_files
from gapdecomp.embed.backends import portable
from gapdecomp.embed.encoder import Encoder
from gapdecomp.embed.stamps import StoredEmbeddings
from gapdecomp.errors import DataError, GapDecompWarning, MissingExtraError, listing
from gapdecomp.explanation.discovery.candidates import Sources
from gapdecomp.explanation.discovery.result import Discovery
from gapdecomp.explanation.gaps import Gap
from gapdecomp.explanation.labels import Evaluation
from gapdecomp.inference import rates
from gapdecomp.inputs import ids
from gapdecomp.results.blocks import Thumbnails, Tile

TILES = 6
_MOST_SETTINGS = 6
_PIXELS = 192
_OUTCOMES = {
    rates.WITH_CLASS: ("missed", "recognised"),
    rates.WITHOUT_CLASS: ("false alarms", "rightly rejected"),
    rates.EVERY_IMAGE: ("wrong", "right"),
}


@dataclass(frozen=True, eq=False)
class Photos:
    """The name and the file of the image in each of a task's rows. A row with no file has None."""

    task: Evaluation
    names: Array
    paths: Array

    @classmethod
    def find(cls, task: Evaluation, source: Any, sources: Sources) -> Photos:
        """It refuses photos other than those from which a store's vectors were made."""
        files = image_files.find(source)
        wanted = task.rows.column(task.rows.id)
        known = pd.Index(list(files), dtype=object)
        found = ids.find(wanted, known)
        if (found < 0).all():
            raise DataError(
                f"No value of {task.rows.id!r} names one of the images: "
                f"{ids.unmatched(wanted, found, known)}. An id is a path within the folder."
            )
        paths = np.array([*files.values(), None], dtype=object)[found]
        photos, store = cls(task, ids.id_text(wanted), paths), sources.embeddings
        stored = isinstance(store, StoredEmbeddings) and store.info["modality"] == "image"
        if stored and (changed := store.changed(photos.files, sources.progress)):
            raise DataError(
                f"{len(changed):,} of the images differ from those that the store embedded under "
                f"the same names ({listing(changed, 3)}). Give the folder that was embedded, or "
                "embed this one again with --refresh."
            )
        return photos

    @property
    def files(self) -> dict[str, str]:
        return {name: path for name, path in zip(self.names, self.paths, strict=True) if path}

    def embed(self, sources: Sources) -> tuple[Sources, Diagnostics]:
        """The sources, with the vectors of the images that could be read."""
        encoder = sources.encoder
        try:
            if not isinstance(encoder, Encoder):
                encoder = Encoder() if encoder is None else Encoder(encoder)
        except MissingExtraError as error:
            wording = "The images are shown, but were not embedded or searched for settings. {why}"
            return sources, (warning(GapDecompWarning, "not_embedded", wording, why=str(error)),)
        embeddings = encoder.images(self.files, progress=sources.progress)
        wording = (
            "The images were embedded with {model}, and the vectors were not kept. To reuse them, "
            "make a store with gapdecomp embed, and give it as embeddings."
        )
        found = note("embedded", wording, model=portable(encoder.model))
        return replace(sources, embeddings=embeddings, encoder=encoder), (found,)

    def galleries(
        self, discoveries: dict[Gap, Discovery], largest: Gap, rng: np.random.Generator
    ) -> dict[tuple[Gap, str | None], list[Thumbnails]]:
        """Each confirmed setting's images or, if there is none, those behind the largest gap."""
        positions = self.task.rows.positions
        confirmed = [(gap, s) for gap, found in discoveries.items() for s in found.search.confirmed]
        shelves: dict[tuple[Gap, str | None], list[Thumbnails]] = {}
        for gap, setting in confirmed[:_MOST_SETTINGS]:
            members = np.searchsorted(positions, discoveries[gap].search.positions[setting.members])
            clearest = self._shelf("Its clearest images", members) if setting.loosely_named else []
            shelves[gap, setting.name] = [*clearest, *self._draw(gap, members, rng)]
        if not any(shelves.values()):
            shelves[largest, None] = list(self._draw(largest, np.arange(len(positions)), rng))
        return {key: own for key, own in shelves.items() if own}

    def _draw(self, gap: Gap, members: Array, rng: np.random.Generator) -> Iterator[Thumbnails]:
        """At random: the worse-served group first, and its errors first."""
        task = self.task
        counted, among = gap.measure.flags(task.true, task.predicted(gap.model))
        is_right = counted == (gap.measure.rate.better > 0)
        for group in gap.sides:
            own = np.sort(members[among[members] & (task.rows.group[members] == group)])
            for right, outcome in enumerate(_OUTCOMES[gap.measure.rate.among]):
                rows = own[is_right[own] == right]
                caption = f"{task.group_labels[group]}, {outcome}: {len(rows):,} of {len(own):,}"
                yield from self._shelf(caption, rng.permutation(rows))

    def _shelf(self, caption: str, rows: Array) -> list[Thumbnails]:
        """The first of these rows whose photos can be read. Without any, there is no shelf."""
        tiles = (self._tile(row) for row in rows if self.paths[row])
        shown = list(islice(filter(None, tiles), TILES))
        return [Thumbnails(caption, shown)] if shown else []

    def _tile(self, row: int) -> Tile | None:
        """The image is encoded afresh, so that none of its metadata comes along."""
        out = io.BytesIO()
        try:
            image = image_files.decode(self.paths[row])
            image.thumbnail((_PIXELS, _PIXELS))
            image.info.clear()
            image.save(out, "JPEG", quality=80)
        except Exception:  # a damaged file can raise nearly anything
            return None
        return Tile(self.names[row], out.getvalue())
