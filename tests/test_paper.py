"""The paper's scripts: on the ready vectors, and on files in the official formats."""

import importlib
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, shared
from models import WordEncoder, needs
from synthetic import OBJECTS, PEOPLE, write_celeba, write_coco, write_miap, write_rotations

from gapdecomp import GapDecompError, GapDecompWarning, datasets, embed

PAPER = ROOT / "paper"
WORDS = [name.lower() for name in OBJECTS]
LEAKS = ["uncle", "actress", "mothers", "policemen", "person"]


@pytest.fixture
def paper(monkeypatch):
    """The scripts' modules, by name."""
    monkeypatch.syspath_prepend(PAPER)
    names = ["analyses", "caption_words", "common", "image_files", "inputs", "mediation", "run"]
    return SimpleNamespace(**{name: importlib.import_module(name) for name in names})


class Recorder(WordEncoder):
    """An encoder that keeps the paths that it is given."""

    def __init__(self):
        super().__init__(8)
        self.paths = {}

    def images(self, paths, **_):
        self.paths |= paths
        return embed.Embeddings(list(paths), np.random.default_rng(0).random((len(paths), 8)))

    def texts(self, texts, *, ids=None, **_):
        return super().texts(texts, ids=range(len(texts)) if ids is None else ids)


@pytest.fixture
def encoder(monkeypatch):
    recorder = Recorder()
    monkeypatch.setattr(embed, "Encoder", lambda _: recorder)
    return recorder


@pytest.fixture
def space(paper, encoder, tmp_path):
    return paper.common.Workspace(tmp_path / "data", tmp_path / "out", "words")


def touch(folder, names):
    folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        (folder / name).touch()


@pytest.fixture
def data(space):
    """A whole data folder. Its images are empty files, which only a real encoder would mind."""
    needs("PIL.Image")
    for name in ("celeba", "miap", "coco", "norms"):
        (space.data / name).mkdir(parents=True)
    touch(space.data / "celeba" / "img_align_celeba", write_celeba(space.data / "celeba", 200))
    touch(space.data / "miap" / "val", write_miap(space.data / "miap", 200, OBJECTS + PEOPLE)["id"])
    rng = np.random.default_rng(0)
    captions = [" ".join([who, *rng.choice(WORDS + LEAKS, 6)]) for who in ["man", "woman"] * 100]
    write_coco(space.data / "coco", captions)
    ratings = [f"{word},{1 + 0.1 * i + 5 * (i % 2):.1f}" for i, word in enumerate(WORDS)]
    ratings += [f"{word},7" for word in [*LEAKS, "man"]]
    (space.data / "norms" / "glasgow.csv").write_text("\n".join(["Words,GEND", ",M", *ratings]))
    return space.data


def run_main(paper, space, monkeypatch, *flags):
    line = ["run.py", "--data", space.data, "--out", space.out, "--model", "words", *flags]
    monkeypatch.setattr(sys, "argv", list(map(str, line)))
    paper.run.main()


@pytest.mark.slow
def test_the_committed_tables_are_what_the_scripts_give(tmp_path):
    for name in ("celeba/siglip.npz", "coco/siglip.npz", "flickr8k/siglip_captions.npz", "norms"):
        shared(f"data/{name}")
    subprocess.run(
        [
            sys.executable,
            PAPER / "run.py",
            "--data",
            shared("data"),
            "--out",
            tmp_path,
            "--no-checks",
            "--latex",
        ],
        check=True,
    )
    written = tmp_path / "dispersion"
    committed = PAPER / "results" / "dispersion"
    assert list(tmp_path.iterdir()) == [written]
    for number in range(10, 23):
        for name in (f"table_S{number}.csv", f"companion_S{number}.csv"):
            ours = pd.read_csv(written / name)
            pd.testing.assert_frame_equal(ours, pd.read_csv(committed / name), rtol=1e-3, atol=1e-5)
            assert ours["source"].str.contains("siglip").all()
        assert "MIAP" not in (written / f"table_S{number}.tex").read_text()
    assert len(list(written.glob("figure_*.png"))) == 6


def test_latex_is_written_only_on_request(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(PAPER)
    from common import Workspace, parser

    for flags, expected in (([], {"a.csv"}), (["--latex"], {"a.csv", "a.tex"})):
        arguments = parser("").parse_args(["--data", str(tmp_path), "--out", str(tmp_path), *flags])
        Workspace.from_arguments(arguments, "study").table("a", pd.DataFrame({"x": [1]}), "source")
        assert {path.name for path in (tmp_path / "study").iterdir()} == expected


def test_miap_is_embedded_and_analysed(paper, tiny, tmp_path):
    (folder := tmp_path / "miap" / "images").mkdir(parents=True)
    truth = write_miap(folder.parent, 150)
    write_rotations(folder.parent, {name: 90 * (i % 4) for i, name in enumerate(truth["id"])})
    for i, name in enumerate(truth["id"]):
        needs("PIL.Image").new("RGB", (32, 32), (i, 255 - i, 7 * i % 256)).save(folder / name)
    space = paper.common.Workspace(tmp_path, tmp_path / "out", tiny)
    by_gender, by_age = paper.analyses.objects(space)
    assert by_gender.source.startswith("MIAP")
    assert "middle - young" in by_age.source
    dogs = truth[truth["objects"].map(lambda found: "Dog" in found)]
    assert (
        by_gender.paper.table.set_index("attribute")["n_focal"]["Dog"]
        == (dogs["gender"] == "male").sum()
    )


@pytest.mark.parametrize(
    ("name", "meant", "other"),
    [
        ("celeba", "img_align_celeba", "img_celeba"),
        ("celeba", "Img/img_align_celeba", "Img/img_celeba"),
        ("celeba", "img_align_celeba/img_align_celeba", "a_crop"),
        ("utkface", "UTKFace", "crop_part1"),
        ("flickr8k", "Flicker8k_Dataset", "__MACOSX/Flicker8k_Dataset"),
    ],
)
def test_images_come_from_the_folder_that_is_meant(space, encoder, name, meant, other):
    touch(space.data / name / meant, ["1.jpg"])
    touch(space.data / name / other, ["1.jpg", "2.jpg"])
    with pytest.warns(GapDecompWarning, match="1 of .* 2 images, such as 2.jpg"):
        table, _ = space.images(name, pd.DataFrame({"id": ["1.jpg", "2.jpg"]}))
    assert encoder.paths == {"1.jpg": space.data / name / meant / "1.jpg"}
    assert table["id"].tolist() == ["1.jpg"]


def test_uncropped_faces_do_not_stand_in(space):
    touch(space.data / "celeba" / "img_celeba", ["1.jpg"])
    with pytest.raises(GapDecompError, match="none of celeba's images .*img_align_celeba"):
        space.images("celeba", pd.DataFrame({"id": ["1.jpg"]}))


@pytest.mark.parametrize(
    ("name", "key", "first", "second"),
    [
        ("celeba", "1.jpg", "img_align_celeba", "Img/img_align_celeba"),
        ("miap", "1.jpg", "large", "thumbnails"),
        ("coco", "val2014/1.jpg", "resized/val2014", "val2014"),
    ],
)
def test_two_files_for_one_id_are_both_named(space, name, key, first, second):
    root = space.data / name
    touch(root / first, ["1.jpg"])
    touch(root / second, ["1.jpg"])
    with pytest.raises(GapDecompError) as error:
        space.images(name, pd.DataFrame({"id": [key]}))
    assert f"{root / first / '1.jpg'} and {root / second / '1.jpg'}" in str(error.value)


def test_links_to_one_file_are_not_two_files(paper, tmp_path):
    touch(tmp_path / "a", ["1.jpg"])
    (tmp_path / "a" / "loop").symlink_to(tmp_path)
    (tmp_path / "1.jpg").symlink_to(tmp_path / "a" / "1.jpg")
    assert list(paper.image_files.find(tmp_path, ["1.jpg"])) == ["1.jpg"]


def test_open_images_are_decoded_upright(space, encoder):
    image = needs("PIL.Image")
    from gapdecomp.embed.images import decode

    (folder := space.data / "miap").mkdir(parents=True)
    # Rotation's text, the EXIF orientation, and the quarter turns counterclockwise that are due.
    cases = [
        ("0.0", 1, 0),
        ("90.0", 1, 1),
        ("180.0", 1, 2),
        ("270.0", 1, 3),
        ("270.0", 6, 3),
        ("0.0", 6, 0),
        ("", 6, 3),
        ("nan", 1, 0),
    ]
    ids = write_miap(folder, len(cases))["id"]
    write_rotations(folder, {key: case[0] for key, case in zip(ids, cases, strict=True)})
    for seed in (0, 1):  # the second time, the files have changed under their copies
        pixels = np.random.default_rng(seed).integers(256, size=(16, 24, 3), dtype=np.uint8)
        for key, (_, orientation, _) in zip(ids, cases, strict=True):
            exif = image.Exif()
            exif[0x0112] = orientation
            image.fromarray(pixels).save(folder / key, exif=exif)
        space.images("miap", datasets.read_miap(folder))
        for key, (_, _, turns) in zip(ids, cases, strict=True):
            with image.open(folder / key) as stored:
                expected = np.rot90(np.asarray(stored), turns)
            np.testing.assert_array_equal(decode(str(encoder.paths[key])), expected)
    assert sum(path.is_relative_to(space.out) for path in encoder.paths.values()) == 5


def test_no_attribute_restates_the_group(paper, space, data):
    plan = paper.analyses.plan(paper.inputs.read(space))
    for number, expected in ((10, OBJECTS), (12, OBJECTS), (13, OBJECTS), (14, WORDS)):
        assert list(plan[number]["all"](space).paper.table["attribute"]) == expected
    assert [a.options["attributes"] for a in paper.analyses.celeba(space)] == [OBJECTS] * 2
    texts = pd.Series(["a teen and two people", "the elderly grandma's dog", "men on a bench"])
    words = paper.caption_words.columns(texts, paper.caption_words.ABOUT_AGE)
    assert words.to_dict("list") == {"bench": [0, 0, 1], "dog": [0, 1, 0]}


def test_equally_common_words_are_taken_alphabetically(paper):
    tied = [a + b + "q" for a in "abcdefghij" for b in "abcdefghij"]
    texts = pd.Series([" ".join(reversed(tied)), "zebra", "zebra"])
    for count in (2, 30, 77):
        words = paper.caption_words.columns(texts, set(), commonest=count)
        assert list(words) == [*tied[: count - 1], "zebra"]


def test_every_missing_input_is_listed_before_anything_is_embedded(
    paper, space, data, encoder, monkeypatch
):
    missing = [
        "celeba/identity_CelebA.txt",
        "miap/oidv7-class-descriptions-boxable.csv",
        "miap/validation-annotations-bbox.csv",
        "miap/validation-images-with-rotation.csv",
        "coco/captions_val2014.json",
        "norms/glasgow.csv",
    ]
    for name in missing:
        (data / name).unlink()
    (data / "miap" / "val").rename(space.out / "elsewhere")
    with pytest.raises(GapDecompError) as error:
        run_main(paper, space, monkeypatch)
    for part in (
        "identity_CelebA.txt",
        "class-descriptions-boxable.csv",
        "validation-annotations-bbox.csv",
        "with-rotation.csv",
        "none of miap's images",
        "captions_val2014.json",
        "lasgow",
    ):
        assert part in str(error.value)
    assert not encoder.paths


def test_a_model_that_reads_no_text_fails_before_the_images(
    paper, space, data, encoder, monkeypatch
):
    def refuse(*_, **__):
        raise GapDecompError("an image-only model")

    monkeypatch.setattr(encoder, "texts", refuse)
    with pytest.raises(GapDecompError, match="image-only"):
        run_main(paper, space, monkeypatch)
    assert not encoder.paths


def test_figure_4_draws_the_committed_effects_on_one_axis(paper):
    four = []
    expected = []
    for number in range(15, 19):
        table = pd.read_csv(PAPER / "results" / "dispersion" / f"companion_S{number}.csv")
        table = table[table["model"] == "effects, pooled"]
        effects = {(name, "pooled"): own for name, own in table.groupby("settings")}
        four.append(SimpleNamespace(source=table["source"].iloc[0], effects=effects))
        order = [(t, s) for t in ("direct", "indirect") for s in ("paper", "default")]
        expected.append(table.set_index(["term", "settings"]).loc[order])
    expected = pd.concat(expected)
    figure = paper.mediation.on_one_axis(four)
    (ax,) = figure.axes
    points = sorted((p for p in ax.lines if p.get_marker() == "o"), key=lambda p: p.get_ydata()[0])
    bars = sorted((bar.get_segments()[0] for bar in ax.collections), key=lambda ends: ends[0, 1])
    np.testing.assert_allclose([p.get_xdata()[0] for p in points], expected["estimate"])
    np.testing.assert_allclose([ends[:, 0] for ends in bars], expected[["conf_low", "conf_high"]])
    assert [p.get_markerfacecolor() == "white" for p in points] == [True, False] * 8
    for label, one in zip(ax.get_yticklabels(), four, strict=True):
        assert label.get_text().split() == one.source.replace(";", "").split()
    hollow, filled = (text.get_text() for text in figure.legends[0].get_texts())
    assert "independent" in hollow
    assert "two-way" in filled
