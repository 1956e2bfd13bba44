"""The report: its order, its galleries, and how a browser lays it out."""

import base64
import html
import io
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest
from helpers import said
from models import save_images, unavailable
from PIL import Image
from stores import HashEncoder

import gapdecomp
from gapdecomp import GapDecompError, explain

HOSTILE = '<script>alert(1)</script>"><img src=x onerror=alert(2)> $\\bad{$ ' + "W" * 70
ASK = {"truth": "cooking", "score": "score", "group": "gender", "embeddings": False}
MEASURE = """
const page = this.contentDocument;
const look = () => page.documentElement.scrollWidth - page.documentElement.clientWidth;
const closed = look();
page.querySelectorAll("details").forEach(part => part.open = true);
document.body.textContent = JSON.stringify({
  overflow: [closed, look()],
  active: page.querySelectorAll("script, [onerror], [onload], a, link, iframe").length,
  broken: [...page.images].filter(image => !image.naturalWidth).length,
  tiles: [...page.querySelectorAll(".tiles img")].map(image => image.clientWidth),
  top: page.querySelector("li").getBoundingClientRect().top,
  text: page.body.textContent,
});
"""


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """A table, and images whose colour says whether the model is right and whose they are."""
    folder = tmp_path_factory.mktemp("photos")
    df = gapdecomp.datasets.simulate_predictions(1500)
    df["id"] = [f'{i}\'><b onload="x"> &amp; é.png' for i in range(len(df))]
    df["right"] = df["cooking"] == df["prediction"]
    for row in df[df["cooking"] == 1].itertuples():
        colour = (255 * row.right, 255 * (row.gender == "male"), 255 * ("grill" in row.caption))
        Image.new("RGB", (8, 6), colour).save(folder / row.id)
    return df, folder


def shelves(page):
    """Each gallery's caption, with its tiles' colours."""
    for shelf in page.split('<div class="shelf">')[1:]:
        images = re.findall(r'data:image/jpeg;base64,([^"]+)', shelf)
        opened = [Image.open(io.BytesIO(base64.b64decode(image))) for image in images]
        yield re.search("<p>(.*?)</p>", shelf)[1], [np.asarray(i)[0, 0] > 128 for i in opened]


def test_the_report_has_findings_a_figure_advice_photos_and_then_the_rest(photos):
    df, folder = photos
    result = explain(df, captions="caption", images=folder, **ASK)
    page = result.report()
    marks = [result.findings[0], "small copies", "svg+xml", "What to try", "Images of", "<details"]
    places = [page.index(mark) for mark in marks]
    assert places == sorted(places)
    found = dict(shelves(page))
    assert [caption.split(":")[0] for caption in found] == [
        f"{group}, {outcome}"
        for group in ("male", "female")
        for outcome in ("missed", "recognised")
    ][:3]  # no woman's grill is recognised
    grill = result.settings()["setting"][0] == "grill"
    for caption, colours in found.items():
        assert len(colours) == min(6, int(caption.split()[2]))
        expected = ["recognised" in caption, caption.startswith("male"), grill]
        assert all(list(colour) == expected for colour in colours)


def test_without_images_the_report_holds_no_photo(photos):
    page = explain(photos[0], captions="caption", **ASK).report()
    assert "image/jpeg" not in page
    assert "small copies" not in page


def test_photos_that_no_id_names_are_refused(photos):
    df, folder = photos
    with pytest.raises(GapDecompError, match="No value of 'id' names one of the images"):
        explain(df.assign(id=df.index), images=folder, **ASK)


def test_a_thumbnail_leaves_the_photos_metadata_behind(photos, tmp_path):
    exif = Image.Exif()
    exif[0x010E] = "taken at home"
    Image.new("RGB", (900, 600)).save(tmp_path / "a.jpg", exif=exif, comment="taken at home")
    df, _ = photos
    page = explain(df, images=dict.fromkeys(df["id"], tmp_path / "a.jpg"), **ASK).report()
    tile = base64.b64decode(re.search(r'data:image/jpeg;base64,([^"]+)', page)[1])
    assert b"home" not in tile
    assert Image.open(io.BytesIO(tile)).size == (192, 128)


def test_images_with_no_store_are_embedded_first(tmp_path):
    save_images(tmp_path / "photos", 250)
    df = gapdecomp.datasets.simulate_predictions(252)
    df = df.assign(id=[f"{i:03d}.png" for i in df.index], cooking=(df.index % 8 > 0) * 1)
    ask = {**ASK, "vocabulary": ["a dog", "a cat"], "images": tmp_path / "photos"}
    ask["encoder"] = HashEncoder(batch_size=64)
    made = explain(df, **{**ask, "embeddings": None})
    assert "(vector: 2)" in said(made)
    vectors = ask["encoder"].images(tmp_path / "photos")
    given = explain(df.head(250), **{**ask, "embeddings": vectors})
    assert made.discoveries[0].held_out == given.discoveries[0].held_out
    assert made.settings().equals(given.settings())


def test_a_decompositions_report_opens_with_findings():
    df = gapdecomp.datasets.simulate_cooking(20_000)
    result = gapdecomp.decompose("correct ~ cooking | gender", df, covariates="outdoors")
    first = re.findall("<li>(.*?)</li>", result.report().split("<img")[0])
    assert list(map(html.unescape, first)) == result.summary().sentences[: len(first)]
    assert "through selection" in first[0]


@pytest.fixture
def chromium(tmp_path):
    program = shutil.which("chromium") or unavailable("needs Chromium")
    flags = [
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        f"--user-data-dir={tmp_path / 'profile'}",
    ]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("--no-sandbox")

    def run(page, *more):
        (tmp_path / "page.html").write_text(page, encoding="utf-8")
        command = [program, *flags, *more, (tmp_path / "page.html").as_uri()]
        return subprocess.run(command, capture_output=True, check=True, encoding="utf-8").stdout

    return run


@pytest.mark.slow
def test_a_browser_shows_hostile_text_as_text_at_both_widths_and_in_print(
    photos, chromium, tmp_path
):
    df, folder = photos
    df = df.assign(gender=df["gender"].map({"male": HOSTILE, "female": "a & <i>b"}))
    df = df.rename(columns={"cooking": "<u>cooks", "score": "</title><script>"})
    ask = {**ASK, "truth": "<u>cooks", "score": "</title><script>"}
    page = explain(df, captions="caption", images=folder, **ask).report()
    for width in (360, 1100):
        frame = (
            f'<meta charset="utf-8"><iframe width="{width}" height="700" '
            f'srcdoc="{html.escape(page)}" onload="{html.escape(MEASURE)}"></iframe>'
        )
        body = re.search("<body>(.*)</body>", chromium(frame, "--dump-dom"), re.DOTALL)[1]
        seen = json.loads(html.unescape(body))
        assert (seen["overflow"], seen["active"], seen["broken"]) == ([0, 0], 0, 0)
        assert len(seen["tiles"]) == page.count("image/jpeg")
        assert min(seen["tiles"]) >= 90
        assert seen["top"] < 200
        assert HOSTILE in seen["text"]
        assert '\'><b onload="x"> &amp; é.png' in seen["text"]

    pages = []
    for version in (page, page.replace("<details>", "<details open>")):
        chromium(version, f"--print-to-pdf={tmp_path / 'page.pdf'}")
        pages.append(len(re.findall(rb"/Type /Page\b", (tmp_path / "page.pdf").read_bytes())))
    assert pages[0] == pages[1] > 1  # what is folded away is printed too


def sentences_of(page):
    return [html.unescape(text) for text in re.findall(r"<li>(.*?)</li>", page, re.DOTALL)]


@pytest.mark.parametrize("models", [["prediction"], ["prediction", "copy"]])
def test_no_sentence_is_stated_twice(models):
    df = gapdecomp.datasets.simulate_predictions(5000)
    df["copy"] = df["prediction"]
    result = explain(df, truth="cooking", prediction=models, group="gender", captions="caption")
    sentences = sentences_of(result.report())
    assert sum("accounts for" in text for text in sentences) == len(models)
    assert sum("need not be the cause" in text for text in sentences) == 1
    assert len(set(sentences)) == len(sentences)


def test_thin_groups_are_not_sent_to_an_option_that_explain_lacks():
    df = gapdecomp.datasets.simulate_predictions(600)
    site = np.where((df.index < 30) & (df["cooking"] == 0), "small", df["gender"])
    for thin in (df[:20], df.assign(gender=site)):
        page = explain(thin, **ASK).report()
        assert "with cooking, and needs 10" in page
        assert "min_cell" not in page
    assert "It has 0 rows with cooking" in page
