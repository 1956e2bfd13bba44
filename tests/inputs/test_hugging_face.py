"""A real ``datasets.Dataset``. The library is no dependency, so without it these skip."""

import numpy as np
import pytest

from gapdecomp import GapDecompError, audit
from gapdecomp.inputs.frames import as_frame

datasets = pytest.importorskip("datasets")


@pytest.fixture
def data():
    animals = datasets.ClassLabel(names=["cat", "dog", "bird"])
    features = {
        "image": datasets.Image(),
        "crops": datasets.Sequence(datasets.Image()),
        "race": datasets.ClassLabel(names=["White", "Black", "Asian"]),
        "tags": datasets.Sequence(animals),
        "main": {"kind": animals},
        "score": datasets.Value("int64"),
    }
    broken = {"bytes": b"decoding this would fail", "path": "a.jpg"}
    columns = {
        "image": [broken] * 40,
        "crops": [[broken]] * 40,
        "race": [0, 1, -1, 1] * 10,
        "tags": [[0, 2], [-1], [], None] * 10,
        "main": [{"kind": 1}] * 40,
        "score": range(40),
    }
    return datasets.Dataset.from_dict(columns, datasets.Features(features))


def test_classes_have_their_names_and_images_are_left_out(data):
    frame = as_frame(data)
    assert list(frame) == ["race", "tags", "main.kind", "score"]
    assert frame["tags"][:4].tolist() == [["cat", "bird"], [], [], None]
    assert set(frame["main.kind"]) == {"dog"}


def test_a_shuffled_and_filtered_one_gives_its_own_rows(data):
    chosen = data.shuffle(seed=0).filter(lambda score: score % 7 > 0, input_columns="score")
    result = audit("score | race", chosen)
    kept = np.array([score for score in range(40) if score % 7])
    assert (result.reference, result.focal) == ("White", "Black")
    expected = kept[kept % 2 == 1].mean() - kept[kept % 4 == 0].mean()
    assert result.params["difference"] == pytest.approx(expected)


def test_several_splits_are_refused(data):
    with pytest.raises(GapDecompError, match="not DatasetDict.*give one"):
        audit("score | race", datasets.DatasetDict(train=data, test=data))
