"""WebDataset tars give the vectors of the same files unpacked, under the samples' keys."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from models import needs, save_images
from stores import HashEncoder, PixelEncoder, assert_holds, contents, write_tar

from gapdecomp.embed import images, stamps
from gapdecomp.errors import DataError, StoreError


def samples(numbers, version="a"):
    return {f"{i:02d}.{kind}": f"{version}{kind}{i}".encode() for i in numbers for kind in KINDS}


def expected(numbers, version="a"):
    return {f"{i:02d}": f"{version}jpg{i}".encode() for i in numbers}


KINDS = ("json", "jpg", "txt")


@pytest.fixture
def tars(tmp_path):
    for shard in range(3):
        write_tar(
            tmp_path / "tars" / f"data-{shard:02d}.tar", samples(range(4 * shard, 4 * shard + 4))
        )
    return tmp_path / "tars"


def read_all(source):
    return {key: images.read(path)[0] for key, path in images.find(source).items()}


@pytest.mark.parametrize(
    ("name", "count"),
    [("data-00.tar", 4), ("data-{00..01}.tar", 8), ("data-{00,01}.tar", 8), ("*.tar", 12)],
)
def test_a_file_or_a_pattern(tars, name, count):
    needs("braceexpand")
    assert read_all(tars / name) == expected(range(count))
    with pytest.raises(DataError, match="Cannot read .*data-03.tar: No such file"):
        images.find(tars / "data-{00..99}.tar")


def test_a_folder_or_a_list_but_not_an_archive_among_loose_images(tars):
    assert read_all(tars) == read_all(tars.iterdir()) == expected(range(12))
    (tars / "a.jpg").write_text("loose")
    assert read_all(tars) == {"a.jpg": b"loose"}


def test_real_images_give_the_vectors_of_their_files(tmp_path):
    folder = save_images(tmp_path / "photos", 5)
    tar = write_tar(tmp_path / "a.tar", contents(folder) | {"bad.jpg": b"no image"})
    packed, loose = PixelEncoder().images([tar]), PixelEncoder().images(folder)
    assert list(packed.ids) == [name.removesuffix(".png") for name in loose.ids]
    assert list(packed.info["skipped"]) == ["bad"]
    np.testing.assert_array_equal(packed.vectors, loose.vectors)


def test_shards_resume_and_a_repacked_tar_is_checked_by_content(tars, tmp_path, monkeypatch):
    monkeypatch.setattr(stamps, "SETTLED_SECONDS", 0)
    out, encoder = tmp_path / "store", HashEncoder()
    encoder.images(tars, out=out, shard=(1, 2))
    write_tar(tars / "data-00.tar", samples([12, 3, 2, 1, 0]))
    encoder.images(tars, out=out)
    assert sorted(key for key, _ in encoder.seen) == list(expected(range(13)))
    write_tar(tars / "data-00.tar", samples([12, 3, 2, 1]) | samples([0], "b"))
    with pytest.raises(StoreError, match="'00', made from different"):
        encoder.images(tars, out=out)
    encoder.images(tars, out=out, refresh=True)
    assert_holds(out, expected(range(13)) | expected([0], "b"))


def test_keys(tmp_path):
    names = ["./v1.2/a.input.JPG", "b.jpg", "b.mask.png", "._b.jpg", "é" * 120 + ".png", "c.txt"]
    tar = write_tar(tmp_path / "a.tar", {name: name.encode() for name in names})
    keys = {"v1.2/a": names[0], "b.jpg": "b.jpg", "b.mask.png": "b.mask.png", "é" * 120: names[4]}
    assert read_all([tar]) == {key: name.encode() for key, name in keys.items()}


def test_a_key_in_two_tars_and_a_compressed_tar_are_refused(tars, tmp_path):
    write_tar(tars / "more.tar", samples([5]))
    with pytest.raises(DataError, match="'05' is in .*data-01.tar and again in .*more.tar"):
        images.find(tars)
    with pytest.raises(DataError, match="a.tar.gz.*not compressed"):
        images.find(write_tar(tmp_path / "gz" / "a.tar.gz", samples([0]), "w:gz").parent)


@given(end=st.integers(0, 12 * 1024), blanked=st.booleans())
def test_a_tar_that_is_cut_short_or_has_a_hole_is_refused(tars, tmp_path, end, blanked):
    whole = (tars / "data-00.tar").read_bytes()
    header = end // 1024 % 11 * 1024
    damaged = whole[:header] + bytes(512) + whole[header + 512 :] if blanked else whole[:end]
    (tmp_path / "cut.tar").write_bytes(damaged)
    with pytest.raises(DataError, match="cut.tar.*must be whole"):
        images.find([tmp_path / "cut.tar"])
