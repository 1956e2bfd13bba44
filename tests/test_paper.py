"""The paper's scripts: on the ready vectors, and on files in the official formats."""

import importlib
import shutil
import subprocess
import sys
import time
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, shared
from models import WordEncoder, needs
from synthetic import OBJECTS, PEOPLE, write_celeba, write_coco, write_miap, write_rotations

import gapdecomp
from gapdecomp import GapDecompError, GapDecompWarning, datasets, embed

PAPER = ROOT / "paper"
RESULTS = PAPER / "results"
WORDS = [name.lower() for name in OBJECTS]
LEAKS = ["uncle", "actress", "mothers", "policemen", "person"]


@pytest.fixture
def paper(monkeypatch):
    """The scripts' modules, by name."""
    monkeypatch.syspath_prepend(PAPER)
    needs("PIL.Image")
    needs("docx")
    names = ["analyses", "caption_words", "common", "dispersion", "dispersion_page", "image_files"]
    names += ["output", "run", "xray"]
    return SimpleNamespace(**{name: importlib.import_module(name) for name in names})


class Recorder(WordEncoder):
    """An encoder that keeps the paths that it is given."""

    def __init__(self):
        super().__init__(8)
        self.paths = {}

    def images(self, paths, **_):
        self.paths |= paths
        vectors = np.random.default_rng(0).random((len(paths), 8))
        return embed.Embeddings(list(paths), vectors, self.model)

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
    for name in ("celeba", "miap", "coco", "norms"):
        (space.data / name).mkdir(parents=True)
    touch(space.data / "celeba" / "img_align_celeba", write_celeba(space.data / "celeba", 200))
    touch(space.data / "miap" / "val", write_miap(space.data / "miap", 200, OBJECTS + PEOPLE)["id"])
    rng = np.random.default_rng(0)
    captions = [" ".join([who, *rng.choice(WORDS + LEAKS, 6)]) for who in ["man", "woman"] * 100]
    write_coco(space.data / "coco", captions)
    ratings = [f"{word},{1 + 0.1 * i + 5 * (i % 2):.1f}" for i, word in enumerate(WORDS)]
    ratings += [f"{word},7" for word in [*LEAKS, "man"]]
    lines = [
        "Words,GEND,,,SIZE,,",
        ",M,SD,N,M,SD,N",
        *(f"{rating},1,30,3,1,30" for rating in ratings),
    ]
    (space.data / "norms" / "glasgow.csv").write_text("\n".join(lines))
    return space.data


def run_main(paper, space, monkeypatch, *flags):
    line = ["dispersion.py", "--data", space.data, "--out", space.out, "--model", "words", *flags]
    monkeypatch.setattr(sys, "argv", list(map(str, line)))
    paper.dispersion.main()


def committed(name, **chosen):
    table = pd.read_csv(RESULTS / f"{name}.csv")
    return table[(table[list(chosen)] == pd.Series(chosen)).all(axis=1)]


def test_the_committed_slope_is_that_of_a_naive_calculation():
    """CLIP's slope has the opposite sign to the paper's, so nothing of the package is used."""
    folder = shared("data/celeba/clip.npz").parent
    file = np.load(folder / "clip.npz")
    has = pd.read_csv(folder / "list_attr_celeba.txt", sep=r"\s+", skiprows=1).loc[file["ids"]] > 0
    people = pd.read_csv(folder / "identity_CelebA.txt", sep=" ", header=None, index_col=0)[1]
    vectors = pd.DataFrame(file["vectors"], people[file["ids"]], dtype=float)
    vectors = vectors.div(np.linalg.norm(vectors, axis=1), axis=0)

    def similarity(chosen):
        by_person = vectors[chosen.to_numpy()].groupby(level=0)
        sums, sizes = by_person.sum().to_numpy(), by_person.size().to_numpy()
        products = (sums.sum(axis=0) ** 2).sum() - (sums**2).sum()
        return products / (sizes.sum() ** 2 - (sizes**2).sum())

    male = has.pop("Male")
    has = has.drop(columns="Young")
    has = has.loc[:, (has[male].sum() >= 10) & (has[~male].sum() >= 10)]
    typicality = has[male].sum() / has.sum()
    any_photo = has.groupby(people[file["ids"]]).transform("any")
    for equation, cells in (("slope", has), ("any photo", any_photo)):
        gaps = [similarity(own & male) - similarity(own & ~male) for _, own in cells.items()]
        chosen = {"settings": "defaults", "equation": equation, "term": "typicality"}
        (slope,) = committed("dispersion/table_S10", model="CLIP ViT-B/32", **chosen)["estimate"]
        assert slope == pytest.approx(np.polyfit(typicality, gaps, 1)[0], rel=1e-3)


@pytest.mark.parametrize("settings", ["paper", "defaults"])
def test_the_committed_tables_are_what_the_script_gives(paper, encoder, tmp_path, settings):
    for name in ("celeba/clip.npz", "coco/siglip.npz", "flickr8k/siglip_captions.npz", "norms"):
        shared(f"data/{name}")
    (build,) = paper.analyses.plan(paper.common.Workspace(shared("data"), tmp_path))[12]
    *_, ours = paper.dispersion.estimated(build(), settings)
    for number in (12, 17, 21):
        saved = committed(f"dispersion/table_S{number}", settings=settings)
        again = saved[["equation", "term"]].merge(ours, how="left")
        numbers = ["estimate", "std_error", "conf_low", "conf_high"]
        np.testing.assert_allclose(again[numbers], saved[numbers], rtol=2e-3, atol=1e-5)
        assert saved["source"].str.contains("SigLIP.*stand-in").all()


def test_the_conclusions_on_the_xray_page_hold(paper):
    xrays = pd.read_csv(shared("data/predictions/nih_chexnet.csv.gz"))
    why, alarms = paper.xray.analyse(xrays.replace({"sex": paper.xray.SEXES}))
    gaps = why.gaps().set_index("rate")
    assert gaps["status"][["false_alarm", "recall"]].tolist() == ["gap", "unsettled"]
    assert gaps["conf_low"]["auc"] < 0 < gaps["conf_high"]["auc"]
    raw, adjusted, shifted = alarms["estimate"]
    assert 0 < shifted < raw / 2 < adjusted
    np.testing.assert_allclose(committed("xray/alarms")["estimate"], list(alarms.estimate), 1e-3)


def test_files_in_the_official_formats_give_every_table(paper, space, data, monkeypatch):
    run_main(paper, space, monkeypatch, "--no-checks")
    folder = space.out / "dispersion"
    assert len(list(folder.glob("table_S*.csv"))) == 13 and len(list(folder.glob("*.pdf"))) == 6
    text = (folder / "tables.tex").read_text(encoding="utf-8")
    assert "MIAP, age" in text and "stand-in" not in text


def test_a_page_has_the_same_bytes_on_another_day(paper, tmp_path, monkeypatch):
    def written(day):
        monkeypatch.setattr(time, "time", lambda: 1e9 + 86400 * day)
        page = paper.output.Page(tmp_path, "Title")
        frame = pd.DataFrame({"estimate": [0.12341 + day * 1e-7]})
        page.table("a", frame, pd.DataFrame({"≥60": ["x"], "b": ["1\n(2)"]}), "Table 1", "data")
        page.figure("b", paper.output.canvas()[0], "Figure 1", "data")
        page.save()
        return {path.name: path.read_bytes() for path in tmp_path.iterdir()}

    first = written(1)
    assert written(2) == first
    assert b"Date" not in first["b.pdf"] and b"dc:date" not in first["b.svg"]
    (table,) = needs("docx").Document(tmp_path / "tables.docx").tables
    assert [cell.text for cell in table.columns[1].cells] == ["b", "1", "(2)"]


def test_every_format_has_the_caption_the_panel_and_the_notes(paper, tmp_path):
    page = paper.output.Page(tmp_path, "Title")
    printed = pd.DataFrame({"": ["A. Panel", "Slope"], "Model": ["", "1.0"]})
    page.table("a", pd.DataFrame({"estimate": [1.0, 2.0]}), printed, "Table 1", "data", ["A note."])
    page.save()
    notes = "A note. Data and model: data."
    table = pd.read_csv(tmp_path / "a.csv")
    assert table.loc[0].tolist() == [1.0, "data", "Table 1", notes]
    assert table.loc[1].dropna().tolist() == [2.0, "data"]
    text = (tmp_path / "tables.tex").read_text(encoding="utf-8")
    assert r"\multicolumn{2}{l}{\itshape A. Panel}" in text and "Table 1" in text and notes in text
    document = needs("docx").Document(tmp_path / "tables.docx")
    assert [one.text for one in document.paragraphs] == ["Table 1", notes]
    assert [cell.text for cell in document.tables[0].rows[1].cells] == ["A. Panel"] * 2


def test_a_shuffle_within_attributes_keeps_each_cell_s_people(paper):
    rng = np.random.default_rng(0)
    person = np.repeat(np.arange(200), 2)
    table = pd.DataFrame(rng.random((200, 4))[person] < 0.5, columns=list("abcd"))
    table = table.assign(person=person, g=person < 60)
    options = {"group": "g", "attributes": list("abcd"), "cluster": "person"}
    real = gapdecomp.dispersion(rng.normal(size=(400, 8)), table, **options)._study
    labels = paper.dispersion.WithinAttributes(**real.__getstate__()).shuffled(rng, None).labels
    np.testing.assert_array_equal(np.sort(labels), np.sort(real.labels))
    np.testing.assert_array_equal(labels < 0, real.labels < 0)
    np.testing.assert_array_equal(labels[:, ::2], labels[:, 1::2])
    assert (labels != real.labels).any(axis=1).all()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_committed_appendix_compiles_and_fits_its_pages(tmp_path):
    command = ["pdflatex", "-interaction=nonstopmode", f"-output-directory={tmp_path}", "appendix"]
    run = subprocess.run(command, cwd=RESULTS, capture_output=True)
    log = run.stdout.decode(errors="replace")
    assert run.returncode == 0 and "Overfull" not in log and "Float too large" not in log, log


def test_miap_is_embedded_and_analysed(paper, tiny, tmp_path):
    (folder := tmp_path / "miap" / "images").mkdir(parents=True)
    truth = write_miap(folder.parent, 150)
    write_rotations(folder.parent, {name: 90 * (i % 4) for i, name in enumerate(truth["id"])})
    for i, name in enumerate(truth["id"]):
        needs("PIL.Image").new("RGB", (32, 32), (i, 255 - i, 7 * i % 256)).save(folder / name)
    space = paper.common.Workspace(tmp_path, tmp_path / "out", tiny)
    whole = datasets.read_miap(folder.parent)
    table = paper.analyses._miap(space, whole, paper.analyses.GENDER, tiny).measured().table
    dogs = truth[truth["objects"].map(lambda found: "Dog" in found)]
    assert table.set_index("attribute")["n_focal"]["Dog"] == (dogs["gender"] == "male").sum()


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
    plan = paper.analyses.plan(space)
    for number, expected in ((10, OBJECTS), (12, OBJECTS), (13, OBJECTS), (14, WORDS)):
        assert list(plan[number][0]().measured().table["attribute"]) == expected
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
        "miap/validation-images-with-rotation.csv",
        "coco/captions_val2014.json",
        "norms/glasgow.csv",
    ]
    for name in missing:
        (data / name).unlink()
    (data / "miap" / "val").rename(data.parent / "elsewhere")
    with pytest.raises(GapDecompError) as error:
        run_main(paper, space, monkeypatch)
    for part in (
        "identity_CelebA",
        "class-descriptions-boxable.csv",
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


def test_figure_5_draws_the_shares_erased_and_greys_those_of_a_doubtful_effect(paper):
    layout = paper.dispersion_page
    tables = [pd.read_csv(RESULTS / "dispersion" / f"table_S{n}.csv") for n in (17, 21)]
    one = layout.Findings("COCO", "", "", "", pd.concat(tables), None, {}, {})
    shares = {"direct_share": "", "indirect_share": ""}
    figure = layout.forest([one], "erased", shares)
    for ax, share in zip(figure.axes, shares, strict=True):
        name = share.removesuffix("_share")
        pooled, balanced = (table[table["term"] == name].reset_index() for table in tables)
        points = [line for line in ax.lines if line.get_marker() == "o"]
        expected = 1 - balanced["estimate"] / pooled["estimate"]
        np.testing.assert_allclose([p.get_xdata()[0] for p in points], expected, atol=2e-3)
        doubtful = pooled["conf_low"] * pooled["conf_high"] <= 0
        assert [point.get_color() == "0.6" for point in points] == list(doubtful)
