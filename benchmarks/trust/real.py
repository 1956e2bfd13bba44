"""Real covariates for the designs, read once from a folder laid out as ``paper/README.md`` says."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from gapdecomp import datasets, embed

MODEL = "hf:google/siglip-base-patch16-224"
ATTRIBUTES = [
    "Young",
    "Smiling",
    "Eyeglasses",
    "Wearing_Hat",
    "Bangs",
    "Wavy_Hair",
    "Straight_Hair",
    "Oval_Face",
    "Big_Lips",
    "Pointy_Nose",
    "Black_Hair",
    "Mouth_Slightly_Open",
]
CONTEXTS = {
    "outdoors": "a photo outdoors",
    "indoors": "a photo indoors",
    "carpet": "a photo on a red carpet",
    "studio": "a photo in a studio",
    "stage": "a photo on a stage",
    "sports": "a photo at a sports event",
    "night": "a photo at night",
    "sunlight": "a photo in sunlight",
    "crowd": "a photo in a crowd",
    "wall": "a photo against a plain wall",
    "grey": "a photo in black and white",
    "blurry": "a photo that is blurry",
}
SCORES = list(CONTEXTS)
SMILING = {1: "a photo of a smiling person", 0: "a photo of a person with a neutral face"}


@dataclass(frozen=True)
class Smiles:
    """The scores of photos without the class, and of the same people with it."""

    group: np.ndarray
    without: pd.DataFrame
    shifted: np.ndarray  # the same photo, plus the mean within-person shift of a smile


class Real:
    """In every table ``g`` is 1 for men."""

    def __init__(self, folder):
        self.folder = Path(folder)

    @cached_property
    def celeba(self):
        table = datasets.read_celeba(self.folder / "celeba")
        return table.assign(g=table["Male"])

    @cached_property
    def attributes(self):
        return self.celeba[["g", "identity", *ATTRIBUTES]]

    @cached_property
    def _vectors(self):
        return embed.load(self.folder / "celeba" / "siglip.npz")

    @cached_property
    def _embedded(self):
        return self.celeba.set_index("id").loc[self._vectors.ids]

    @cached_property
    def _encoder(self):
        return embed.Encoder(MODEL)

    def _score(self, vectors):
        images = embed.Embeddings(np.arange(len(vectors)), vectors, self._vectors.model)
        scores = embed.concept_scores(images, CONTEXTS, remove=SMILING, encoder=self._encoder)
        return scores.reset_index(drop=True)

    @cached_property
    def scores(self):
        """Standardised concept scores. The designs treat them as fixed before the class."""
        scores = self._score(self._vectors.vectors).to_numpy()
        table = pd.DataFrame((scores - scores.mean(axis=0)) / scores.std(axis=0), columns=SCORES)
        return table.assign(
            g=self._embedded["g"].to_numpy(), Young=self._embedded["Young"].to_numpy()
        )

    @cached_property
    def smiles(self):
        faces = self._embedded.reset_index(drop=True).reset_index(names="row")
        smiling = faces[faces["Smiling"] == 1].groupby("identity")["row"].first()
        plain = faces[(faces["Smiling"] == 0) & faces["identity"].isin(smiling.index)]
        vectors = self._vectors.vectors.astype(float)
        without = vectors[plain["row"]]
        paired = vectors[smiling[plain["identity"]]]
        return Smiles(
            plain["g"].to_numpy(),
            self._score(without),
            self._score(without + (paired - without).mean(axis=0)).to_numpy(),
        )

    @cached_property
    def objects(self):
        """COCO's 80 objects. The group is drawn at random, since few captions give one."""
        table = datasets.read_coco(self.folder / "coco")
        objects = table.loc[:, "person":].rename(columns=lambda name: name.replace(" ", "_"))
        return objects.assign(g=np.random.default_rng(0).integers(2, size=len(objects)))
