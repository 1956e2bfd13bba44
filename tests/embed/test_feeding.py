"""The loader: its input equals the library's own, and it works ahead of the model."""

import threading

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from models import VISION, needs, save_images, save_transformer
from stores import PixelEncoder, corner

from gapdecomp import GapDecompError, embed
from gapdecomp.embed import feeding, images
from gapdecomp.errors import StoreError

SIDES = st.integers(4, 150)
SQUARE = {"height": 32, "width": 32}
CROPPED = {"size": {"shortest_edge": 36}, "crop_size": SQUARE}
# A processor, its settings, and whether it can be sent bytes.
PROCESSORS = [
    ("SiglipImageProcessor", {"size": SQUARE}, True),
    ("CLIPImageProcessor", CROPPED, True),
    ("CLIPImageProcessorPil", CROPPED, False),
    ("BitImageProcessor", CROPPED | {"do_resize": False}, True),
    ("ConvNextImageProcessor", {"size": {"shortest_edge": 32}, "crop_pct": 0.7}, False),
    ("MobileViTImageProcessor", CROPPED, False),  # blue first, and not normalised
    ("EfficientNetImageProcessor", {"size": SQUARE}, False),  # normalises twice
    ("Owlv2ImageProcessor", {"size": SQUARE}, False),  # resizes floats
    ("Siglip2ImageProcessor", {"max_num_patches": 16}, False),  # patches and a mask
]


def noise(width, height):
    values = np.random.default_rng(width).integers(256, size=(height, width, 3), dtype=np.uint8)
    return needs("PIL.Image").fromarray(values)


def assert_as_the_library(whole, preprocessor):
    @settings(max_examples=12, derandomize=True, deadline=None)
    @given(SIDES, SIDES)
    def check(width, height):
        image = noise(width, height)
        (batch,) = feeding.stacked([preprocessor.prepare(image)])
        ours = preprocessor.finish({k: needs("torch").as_tensor(v) for k, v in batch.items()})
        expected = whole(image)
        assert list(ours) == list(expected)
        for key, value in expected.items():
            np.testing.assert_allclose(ours[key][0], value, rtol=1e-6, atol=1e-6)

    check()


@pytest.mark.parametrize(("kind", "options", "in_bytes"), PROCESSORS)
def test_the_input_is_that_of_transformers(kind, options, in_bytes):
    processor = getattr(needs("transformers"), kind)(**options)

    def whole(image):
        return {key: value[0] for key, value in processor(image, return_tensors="pt").items()}

    ours = feeding.Preprocessor("pixel_values", whole, lambda: feeding.processor_steps(processor))
    assert (ours.prepare(noise(50, 40))["pixel_values"].dtype == np.uint8) == in_bytes
    assert_as_the_library(whole, ours)


@pytest.mark.parametrize("mode", ["shortest", "squash", "longest"])
def test_the_input_is_that_of_open_clip(mode):
    transform = needs("open_clip").image_transform(32, is_train=False, resize_mode=mode)

    def whole(image):
        return {"image": transform(image)}

    ours = feeding.Preprocessor("image", whole, lambda: feeding.transform_steps(transform))
    assert ours.prepare(noise(50, 40))["image"].dtype == np.uint8
    assert_as_the_library(whole, ours)


def test_a_processor_that_keeps_proportions(tmp_path):
    options = {"size": {"shortest_edge": 32}, "do_center_crop": False}
    processor = needs("transformers").BitImageProcessor(**options)
    name, model = save_transformer(tmp_path, "dinov2", processor=processor, **VISION)
    pictures = [noise(*size) for size in ((64, 32), (64, 32), (32, 48), (64, 32))]
    for number, picture in enumerate(pictures):
        picture.save(tmp_path / f"{number}.png")
    model.requires_grad_(False)
    expected = [model(**processor(p, return_tensors="pt")).pooler_output[0] for p in pictures]
    ours = embed.Encoder(name, "cpu").images(tmp_path)
    np.testing.assert_allclose(ours.vectors * ours.norms[:, None], expected, atol=1e-5)


@pytest.mark.parametrize(("cores", "batch_size"), [(1, 1), (3, 5), (8, 4)])
def test_workers_batches_and_bad_files_shift_no_row(cores, batch_size, tmp_path, monkeypatch):
    monkeypatch.setattr(feeding, "cpu_count", lambda: cores)
    folder = save_images(tmp_path / "photos", 10)
    expected = {path.name: corner(needs("PIL.Image").open(path)) for path in folder.iterdir()}
    for name in ("0.jpg", "004b.jpg", "z.jpg"):
        (folder / name).write_text("not an image")
    for out in (None, tmp_path / "store"):
        ours = PixelEncoder(batch_size=batch_size).images(folder, out=out)
        assert list(ours.ids) == sorted(expected)
        assert list(ours.info["skipped"]) == ["0.jpg", "004b.jpg", "z.jpg"]
        raw = ours.vectors * ours.norms[:, None]
        np.testing.assert_allclose(raw, [expected[key] for key in ours.ids], rtol=1e-6)
    with pytest.raises(GapDecompError, match="No image could be read"):
        PixelEncoder().images([folder / "z.jpg", folder / "absent.jpg"])


def test_every_core_decodes_while_the_model_runs(tmp_path, monkeypatch):
    """The model, on the first batch, waits for three workers that are on the second."""
    together, decode = threading.Barrier(4, timeout=60), images.decode
    later = {path.read_bytes() for path in sorted(save_images(tmp_path, 6).iterdir())[3:]}

    def decoding(content, least):
        if content in later:
            together.wait()
        return decode(content, least)

    monkeypatch.setattr(feeding, "cpu_count", lambda: 6)
    monkeypatch.setattr(images, "decode", decoding)
    encoder, waits = PixelEncoder(batch_size=3), iter([together.wait, list])
    encoder.after_batch = lambda: next(waits)()
    assert len(encoder.images(tmp_path)) == 6


def test_stopping_early_reads_little_more_and_leaves_no_thread(tmp_path, monkeypatch):
    path, read, decode = str(save_images(tmp_path, 1) / "000.png"), [], images.decode
    monkeypatch.setattr(images, "decode", lambda *args: read.append(1) or decode(*args))
    batches = PixelEncoder(batch_size=2).batches("image", dict.fromkeys(range(500), path))
    next(batches)
    batches.close()
    assert len(read) <= 6
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("gapdecomp")]


def test_reduced_jpeg_decoding_is_close_and_recorded(tiny, tmp_path):
    folder, turned = tmp_path / "images", needs("PIL.Image").Exif()
    folder.mkdir()
    turned[0x0112] = 6
    picture = noise(8, 6).resize((640, 480))
    picture.save(folder / "large.jpg", exif=turned)
    picture.save(folder / "large.png")
    picture.resize((160, 120)).save(folder / "small.jpg")
    assert images.decode(folder / "large.jpg", 64).size == (120, 160)
    plain, reduced = (embed.Encoder(tiny, "cpu", reduced_jpeg=on) for on in (False, True))
    assert "reduced_jpeg" not in plain.info["preprocessing"]
    assert reduced.info["preprocessing"] == plain.info["preprocessing"] | {"reduced_jpeg": True}
    exact = plain.images(folder, out=tmp_path / "store").vectors
    gaps = np.linalg.norm(reduced.images(folder).vectors - exact, axis=1)
    assert 0 < gaps[0] < 0.05
    assert gaps[1:].tolist() == [0, 0]
    with pytest.raises(StoreError, match="reduced_jpeg"):
        reduced.images(folder, out=tmp_path / "store")
