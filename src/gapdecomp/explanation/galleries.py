"""The rows' photos: their vectors, and thumbnails of those that a model got wrong and right."""

from __future__ import annotations

import io
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from gapdecomp._typing import Array
from gapdecomp.diagnostics import Diagnostic, Diagnostics, note, warning
from gapdecomp.embed import images as image_files
from gapdecomp.embed.encoder import Encoder
from gapdecomp.errors import DataError, GapDecompWarning, MissingExtraError, SkippedImagesWarning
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
    def find(cls, task: Evaluation, source: Any) -> Photos:
        files = image_files.find(source)
        wanted = task.rows.column(task.rows.id)
        known = pd.Index(list(files), dtype=object)
        found = ids.find(wanted, known)
        if (found < 0).all():
            raise DataError(
                f"No value of {task.rows.id!r} names one of the images: "
                f"{ids.unmatched(wanted, found, known)}. An id is a path within the folder."
            )
        return cls(
            task, ids.id_text(wanted), np.array([*files.values(), None], dtype=object)[found]
        )

    def embed(self, sources: Sources) -> tuple[Evaluation, Sources, Diagnostics]:
        """The rows whose images could be embedded, and the sources with those vectors."""
        task, encoder = self.task, sources.encoder
        try:
            if not isinstance(encoder, Encoder):
                encoder = Encoder() if encoder is None else Encoder(encoder)
        except MissingExtraError as error:
            wording = "The images are shown, but were not embedded or searched for settings. {why}"
            return (
                task,
                sources,
                (warning(GapDecompWarning, "not_embedded", wording, why=str(error)),),
            )
        files = {name: path for name, path in zip(self.names, self.paths, strict=True) if path}
        embeddings = encoder.images(files, progress=sources.progress)
        wording = (
            "The images were embedded with {model}, and the vectors were not kept. To reuse them, "
            "make a store with gapdecomp embed, and give it as embeddings."
        )
        embedded = np.isin(self.names, embeddings.ids)
        if lacking := int((~embedded).sum()):
            wording += " {lacking:,} row(s) have no readable image, and were not searched."
        found = note("embedded", wording, model=encoder.model, lacking=lacking)
        sources = replace(sources, embeddings=embeddings, encoder=encoder)
        return task.on(task.rows.take(embedded)), sources, (found,)

    def galleries(
        self, discoveries: dict[Gap, Discovery], largest: Gap, rng: np.random.Generator
    ) -> dict[tuple[Gap, str | None], list[Thumbnails]]:
        """Each confirmed setting's images or, if there is none, those behind the largest gap."""
        everywhere = self.task.rows.positions
        chosen: list[tuple[Gap, str | None, Array]] = [
            (gap, setting.name, found.search.positions[setting.members])
            for gap, found in discoveries.items()
            for setting in found.search.confirmed
        ]
        return {
            (gap, name): list(self._draw(gap, np.isin(everywhere, positions), rng))
            for gap, name, positions in chosen[:_MOST_SETTINGS] or [(largest, None, everywhere)]
        }

    def _draw(self, gap: Gap, inside: Array, rng: np.random.Generator) -> Iterator[Thumbnails]:
        """At random: the worse-served group first, and its errors first.

        A row with no file is drawn only if the others are too few.
        """
        task = self.task
        predicted = task.predicted(gap.model)
        _, among = gap.measure.flags(task.true, predicted)
        for group in gap.sides:
            own = inside & among & (task.rows.group == group)
            for right, outcome in enumerate(_OUTCOMES[gap.measure.rate.among]):
                members = np.flatnonzero(own & ((predicted == task.true) == right))
                caption = (
                    f"{task.group_labels[group]}, {outcome}: {len(members):,} of {own.sum():,}"
                )
                drawn = sorted(rng.permutation(members), key=lambda row: self.paths[row] is None)
                yield Thumbnails(caption, [self._tile(row) for row in drawn[:TILES]])

    def _tile(self, row: int) -> Tile:
        """The image is encoded afresh, so that none of its metadata comes along."""
        name = self.names[row]
        if self.paths[row] is None:
            return Tile(name, problem="not found")
        out = io.BytesIO()
        try:
            image = image_files.decode(self.paths[row])
            image.thumbnail((_PIXELS, _PIXELS))
            image.info.clear()
            image.save(out, "JPEG", quality=80)
        except Exception:  # a damaged file can raise nearly anything
            return Tile(name, problem="cannot be read")
        return Tile(name, out.getvalue())


def blank_tiles(tiles: list[Tile]) -> Iterator[Diagnostic]:
    if names := sorted({tile.name for tile in tiles if not tile.jpeg}):
        wording = (
            "{count} image(s) drawn for the report are missing or unreadable, and show as blank "
            "tiles: {names:3}."
        )
        yield warning(SkippedImagesWarning, "blank_tiles", wording, count=len(names), names=names)
