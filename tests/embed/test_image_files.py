"""The photos that people have: newer formats, and EXIF that a camera or an editor damaged."""

import itertools
import struct
import sys
import zlib

import numpy as np
import pytest
from models import needs, save_images
from stores import PixelEncoder

import gapdecomp
from gapdecomp import embed, limits
from gapdecomp.embed import images
from gapdecomp.errors import DataError

GREY = np.kron([[0, 90, 255], [200, 30, 140]], np.ones((16, 16))).astype(np.uint8)


@pytest.fixture
def picture():
    images._formats.cache_clear()
    yield needs("PIL.Image").fromarray(GREY).convert("RGB")
    images._formats.cache_clear()


def turned(orientation):
    exif = needs("PIL.Image").Exif()
    exif[0x0112] = orientation
    return exif.tobytes()


def assert_upright(path):
    np.testing.assert_allclose(np.asarray(images.decode(path), float)[..., 0], GREY, atol=3)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "avif"])
def test_every_orientation_is_pillows(suffix, picture, tmp_path):
    path = tmp_path / f"a.{suffix}"
    for orientation in range(1, 9):
        picture.save(path, exif=turned(orientation))
        with needs("PIL.Image").open(path) as file:
            expected = needs("PIL.ImageOps").exif_transpose(file)
        np.testing.assert_array_equal(images.decode(path), expected)


def test_avif(picture, tmp_path):
    picture.rotate(90, expand=True).save(tmp_path / "a.AVIF", exif=turned(6), quality=100)
    (path,) = images.find(tmp_path).values()
    assert_upright(path)


def test_heic_is_turned_once(picture, tmp_path):
    plugin = pytest.importorskip("pillow_heif")
    sideways = plugin.from_pillow(picture.rotate(90, expand=True))
    sideways.save(tmp_path / "a.heic", exif=turned(6), quality=-1)
    assert_upright(tmp_path / "a.heic")


def test_heic_without_its_plugin_names_it(picture, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    monkeypatch.delitem(needs("PIL.Image").OPEN, "HEIF", raising=False)
    (tmp_path / "a.heic").write_bytes(b"\0\0\0\x18ftypheic\0\0\0\0mif1heic")
    with pytest.raises(DataError, match="pip install pillow-heif"):
        images.decode(tmp_path / "a.heic")


@pytest.mark.filterwarnings("ignore::UserWarning:PIL")
@pytest.mark.parametrize("tag", [0x0100, 0x010F, 0x011A, 0x0132, 0x8769, 0x8825], ids=hex)
def test_one_malformed_tag_loses_neither_the_photo_nor_its_rotation(tag, picture, tmp_path):
    """Width, make, resolution, date and the two nested directories, in every type and length."""
    sideways = picture.rotate(90, expand=True)
    for kind, count in itertools.product(range(14), (0, 1, 2, 1000)):
        tags = sorted([(0x0112, 3, 1, 6), (0x0128, 3, 1, 2), (tag, kind, count, 55)])
        entries = b"".join(struct.pack("<HHII", *entry) for entry in tags)
        exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, len(tags)) + entries + bytes(80)
        sideways.save(tmp_path / "a.jpg", exif=exif, quality=100)
        assert_upright(tmp_path / "a.jpg")


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
def test_exif_that_is_no_exif_is_ignored(suffix, picture, tmp_path):
    picture.save(tmp_path / f"a.{suffix}", exif=b"Exif\0\0nonsense", quality=100, lossless=True)
    assert_upright(tmp_path / f"a.{suffix}")


def test_a_damaged_jpeg_is_still_refused(picture, tmp_path):
    picture.save(tmp_path / "a.jpg")
    whole = (tmp_path / "a.jpg").read_bytes()
    for length in (2, 3, 30, len(whole) - 40):
        (tmp_path / "a.jpg").write_bytes(whole[:length])
        with pytest.raises((OSError, DataError), match="(?i)cannot identify|truncated"):
            images.decode(tmp_path / "a.jpg")


def test_a_deep_image_is_transparent_where_it_says(picture, tmp_path):
    deep = needs("PIL.Image").fromarray(GREY.astype(np.uint16) * 257)
    deep.save(tmp_path / "a.png", transparency=90 * 257)
    found = np.asarray(images.decode(tmp_path / "a.png"))[..., 0]
    np.testing.assert_array_equal(found, np.where(GREY == 90, 255, GREY))


@pytest.mark.parametrize(
    ("name", "kind", "factor"), [("a.png", "u2", 16), ("a.png", "u2", 1), ("a.tif", "i4", 1)]
)
def test_few_bits_in_a_deep_file_are_not_taken_for_black(name, kind, factor, picture, tmp_path):
    needs("PIL.Image").fromarray(GREY.astype(kind) * factor).save(tmp_path / name)
    with pytest.raises(DataError, match="nearly black"):
        images.decode(tmp_path / name)


def png(pixels):
    """In 16 bits, which Pillow cannot write in colour."""
    height, width, bands = pixels.shape
    header = struct.pack(">IIBBBBB", width, height, 16, {2: 4, 3: 2, 4: 6}[bands], 0, 0, 0)
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels)
    chunks = [b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND"]
    framed = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def tiff(pixels, extra=2, deflate=False):
    """``extra`` says what a fourth band is: unspecified, premultiplied alpha, alpha, or nothing."""
    height, width, bands = pixels.shape
    data = zlib.compress(pixels.tobytes()) if deflate else pixels.tobytes()
    tags = {256: width, 257: height, 258: 8 * pixels.itemsize, 259: 8 if deflate else 1, 262: 2}
    tags |= {273: 8, 277: bands, 278: height, 279: len(data)}
    tags |= {338: extra} if bands == 4 and extra is not None else {}
    entries = b"".join(struct.pack("<HHII", tag, 3, 1, value) for tag, value in tags.items())
    directory = struct.pack("<H", len(tags)) + entries + bytes(4)
    return b"II*\0" + struct.pack("<I", 8 + len(data)) + data + directory


COLOUR = np.dstack([GREY, GREY[::-1], 255 - GREY])


@pytest.mark.parametrize("write", [png, tiff, lambda pixels: tiff(pixels, deflate=True)])
@pytest.mark.parametrize("alpha", [False, True])
def test_few_bits_in_a_deep_colour_file_are_not_taken_for_black(write, alpha, picture):
    def file(factor):
        opaque = [np.full_like(GREY, 65535, "u2")] * alpha
        return write(np.dstack([COLOUR.astype("u2") * factor, *opaque]))

    np.testing.assert_array_equal(images.decode(file(257)), COLOUR)
    for factor in (16, 1):
        with pytest.raises(DataError, match="nearly black"):
            images.decode(file(factor))


def test_dark_photos_and_deep_silhouettes_are_kept(picture):
    np.testing.assert_array_equal(images.decode(tiff(COLOUR // 32)), COLOUR // 32)
    shape = np.dstack([0 * COLOUR, GREY]).astype("u2") * 257
    np.testing.assert_array_equal(np.asarray(images.decode(png(shape)))[..., 0], 255 - GREY)


@pytest.mark.parametrize("deflate", [False, True])
@pytest.mark.parametrize("extra", [None, 0, 1, 2])
def test_infrared_is_not_transparency_however_it_is_tagged(extra, deflate, picture):
    infrared = np.random.default_rng(0).integers(40, 256, GREY.shape, np.uint8)
    infrared[:, :30] = 0  # beyond the edge of the survey
    found = images.decode(tiff(np.dstack([COLOUR, infrared]), extra, deflate))
    np.testing.assert_array_equal(found, COLOUR)


@pytest.mark.parametrize("premultiplied", [False, True])
def test_a_tiffs_true_alpha_is_laid_over_white(premultiplied, picture):
    alpha = np.tile(np.repeat([0, 128, 255], [20, 4, 24]), (32, 1))[..., None] / 255
    stored = np.dstack([COLOUR * (alpha if premultiplied else 1), 255 * alpha]).round()
    found = images.decode(tiff(stored.astype(np.uint8), 1 if premultiplied else 2))
    np.testing.assert_allclose(np.asarray(found, float), COLOUR * alpha + 255 * (1 - alpha), atol=2)


def test_every_kind_of_file_decodes_to_the_same_picture(tmp_path):
    pil = needs("PIL.Image")
    grey = np.kron([[0, 90, 255], [200, 30, 140]], np.ones((16, 16))).astype(np.uint8)
    picture, turned = pil.fromarray(grey), pil.Exif()
    turned[0x0112] = 6
    picture.save(tmp_path / "grey.PNG")
    picture.convert("RGB").save(tmp_path / "a.webp", lossless=True)
    picture.convert("CMYK").save(tmp_path / "cmyk.Jpeg", quality=100)
    picture.rotate(90, expand=True).save(tmp_path / "exif.jpg", exif=turned, quality=100)
    picture.rotate(90, expand=True).save(tmp_path / "exif.tiff", exif=turned)
    pil.fromarray(grey.astype(np.uint16) * 257).save(tmp_path / "deep.png")
    pil.fromarray(grey.astype(np.uint16) * 257).save(tmp_path / "deep.TIF")
    clear = grey == 255  # black underneath, but transparent
    pil.fromarray(np.dstack([grey * ~clear] * 3 + [255 * ~clear]).astype(np.uint8)).save(
        tmp_path / "alpha.png"
    )
    found = images.find(tmp_path)
    assert len(found) == 8
    for name, path in found.items():
        np.testing.assert_allclose(
            np.asarray(images.decode(path), float), np.dstack([grey] * 3), atol=2, err_msg=name
        )


def test_bad_images_are_skipped_and_shift_no_row(tmp_path, monkeypatch):
    folder, encoder = save_images(tmp_path / "images" / "inner", 6).parent, PixelEncoder()
    expected = encoder.images(folder)
    (folder / "inner/002b.jpg").write_text("not an image")
    (folder / "inner/003b.png").write_bytes((folder / "inner/003.png").read_bytes()[:200])
    (folder / "inner/._004.png").write_text("macOS metadata")
    (folder / "inner/loop").symlink_to(folder)
    needs("PIL.Image").new("L", (200, 200)).save(folder / "huge.png")
    monkeypatch.setattr(limits, "IMAGE_PIXELS", 10_000)
    with pytest.warns(gapdecomp.errors.SkippedImagesWarning, match="Skipped 3"):
        encoder.images(folder, out=tmp_path / "store")
    stored = embed.load(tmp_path / "store")
    assert list(stored.ids) == list(expected.ids) == [f"inner/00{i}.png" for i in range(6)]
    np.testing.assert_allclose(stored.vectors, expected.vectors, atol=1e-6)
    assert list(stored.info["skipped"]) == ["huge.png", "inner/002b.jpg", "inner/003b.png"]
    assert "limit" in stored.info["skipped"]["huge.png"]
