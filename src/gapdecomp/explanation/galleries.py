"""Thumbnails of the images that a model got wrong and right, drawn at random from each group."""

from __future__ import annotations

import io
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gapdecomp._remarks import Remarks
from gapdecomp._typing import Array
from gapdecomp.embed import images as image_files
from gapdecomp.errors import DataError, SkippedImagesWarning, listing
from gapdecomp.explanation.gaps import RateGap
from gapdecomp.explanation.rates import ACCURACY, FALSE_ALARM, RECALL
from gapdecomp.explanation.task import Evaluation
from gapdecomp.inputs import ids
from gapdecomp.results.blocks import Thumbnails, Tile

TILES = 6
_PIXELS = 192
_OUTCOMES = {
    RECALL: ("missed", "recognised"),
    FALSE_ALARM: ("false alarms", "rightly rejected"),
    ACCURACY: ("wrong", "right"),
}


@dataclass(frozen=True, eq=False)
class Photos:
    """The name and the file of each row's image. A row with no file has None."""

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
        return cls(ids.id_text(wanted), np.array([*files.values(), None], dtype=object)[found])

    @property
    def files(self) -> dict[str, str]:
        return {name: path for name, path in zip(self.names, self.paths, strict=True) if path}

    def galleries(
        self, task: Evaluation, gap: RateGap, inside: Array, rng: np.random.Generator
    ) -> list[Thumbnails]:
        """Of the rows flagged as ``inside``: the worse-served group first, and its errors first.

        A row with no file is drawn only if the others are too few.
        """
        predicted = task.predicted[gap.model]
        inside = inside & gap.kind.among(task.true, predicted)
        groups = [gap.group, task.reference][:: 1 if gap.harms_group else -1]
        found = []
        for group in groups:
            own = inside & (task.rows.group == group)
            for right, outcome in enumerate(_OUTCOMES[gap.kind.rate]):
                members = np.flatnonzero(own & ((predicted == task.true) == right))
                caption = (
                    f"{task.group_labels[group]}, {outcome}: {len(members):,} of {own.sum():,}"
                )
                drawn = sorted(rng.permutation(members), key=lambda row: self.paths[row] is None)
                found.append(Thumbnails(caption, [self._tile(row) for row in drawn[:TILES]]))
        return found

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


def warn_of_blank_tiles(galleries: list[Thumbnails], remarks: Remarks) -> None:
    blank = {tile.name for gallery in galleries for tile in gallery.tiles if not tile.jpeg}
    if blank:
        remarks.warn(
            SkippedImagesWarning(
                f"{len(blank)} image(s) drawn for the report are missing or unreadable, and show "
                f"as blank tiles: {listing(sorted(blank), 3)}."
            )
        )
