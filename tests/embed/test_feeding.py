"""The loader: its input equals the library's own, and it works ahead of the model."""

import contextlib
import threading
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from models import VISION, needs, save_images, save_transformer

from gapdecomp import GapDecompError, embed
from gapdecomp.embed import feeding, images, pixels
from gapdecomp.errors import StoreError

SIDES = st.integers(4, 150)
SQUARE = {"height": 32, "width": 32}
CROPPED = {"size": {"shortest_edge": 36}, "crop_size": SQUARE}
# A processor, its settings, and whether it can be sent bytes.
PROCESSORS = [
    ("SiglipImageProcessor", {"size": SQUARE}, True),
    ("CLIPImageProcessor", CROPPED, True),
    ("CLIPImageProcessorPil", CROPPED, True),
    ("BitImageProcessor", CROPPED | {"do_resize": False}, True),
    ("ConvNextImageProcessor", {"size": {"shortest_edge": 32}, "crop_pct": 0.7}, True),
    ("MobileViTImageProcessor", CROPPED, True),  # blue first, and not normalised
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
        ours = preprocessor.finish(feeding._stacked([preprocessor.prepare(image)], pinned=False))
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

    ours = pixels.Preprocessor("pixel_values", whole, pixels.processor_halves(processor))
    assert (ours.prepare(noise(50, 40))["pixel_values"].dtype == np.uint8) == in_bytes
    assert_as_the_library(whole, ours)


@pytest.mark.parametrize("mode", ["shortest", "squash", "longest"])
def test_the_input_is_that_of_open_clip(mode):
    transform = needs("open_clip").image_transform(32, is_train=False, resize_mode=mode)

    def whole(image):
        return {"image": transform(image)}

    ours = pixels.Preprocessor("image", whole, pixels.transform_halves(transform))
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


def test_workers_and_batches_change_no_row(tiny, tmp_path):
    encoder, folder = embed.Encoder(tiny, "cpu"), save_images(tmp_path, 10)
    expected = encoder.images(folder)
    for name in ("0.jpg", "004b.jpg", "z.jpg"):
        (folder / name).write_text("not an image")
    for encoder.workers, encoder.batch_size in ((1, 1), (3, 5), (8, 4)):
        ours = encoder.images(folder)
        assert list(ours.ids) == list(expected.ids)
        assert list(ours.info["skipped"]) == ["0.jpg", "004b.jpg", "z.jpg"]
        np.testing.assert_allclose(ours.vectors, expected.vectors, atol=1e-6)
    with pytest.raises(GapDecompError, match="workers"):
        embed.Encoder(tiny, workers=0)


def test_as_many_workers_as_were_asked_for_decode_at_once(tiny, tmp_path, monkeypatch):
    together, decode = threading.Barrier(3, timeout=60), images.decode
    monkeypatch.setattr(images, "decode", lambda *args: (together.wait(), decode(*args))[1])
    assert len(embed.Encoder(tiny, "cpu", workers=3).images(save_images(tmp_path, 6))) == 6


def test_the_next_batch_is_staged_while_the_model_runs(tiny, tmp_path, monkeypatch):
    encoder, sent = embed.Encoder(tiny, "cpu", batch_size=2), feeding._sent
    encode, staged, threads, kinds = encoder.backend.encode_images, threading.Semaphore(0), [], []

    def send(*args):
        threads.append(threading.current_thread())
        staged.release()
        return sent(*args)

    def model(batch):
        if not kinds:  # its own batch, and the next
            assert staged.acquire(timeout=60) and staged.acquire(timeout=60)
        kinds.append(str(batch["image"].dtype))
        return encode(batch)

    monkeypatch.setattr(feeding, "_sent", send)
    encoder.backend.encode_images = model
    encoder.images(save_images(tmp_path, 6))
    assert kinds == ["torch.uint8"] * 3
    assert threading.current_thread() not in threads


def test_stopping_early_reads_little_more_and_leaves_no_thread(tiny, tmp_path, monkeypatch):
    encoder = embed.Encoder(tiny, "cpu", batch_size=2, workers=2)
    path, read, decode = str(save_images(tmp_path, 1) / "000.png"), [], images.decode
    monkeypatch.setattr(images, "decode", lambda *args: read.append(1) or decode(*args))
    batches = feeding.embedded(encoder, "image", dict.fromkeys(range(500), path), {}, False)
    next(batches)
    batches.close()
    assert len(read) <= 8
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("gapdecomp")]


def test_a_batch_is_pinned_and_copied_on_its_own_stream(monkeypatch):
    torch, events = needs("torch"), []
    empty, rows = torch.empty, [{"image": np.full((2, 2, 3), i, np.uint8)} for i in range(3)]

    @contextlib.contextmanager
    def entered(what, _):
        events.append(what)
        yield
        events.append(f"end of {what}")

    def allocate(shape, dtype, pin_memory):
        events.append("pin" if pin_memory else "page")
        return empty(shape, dtype=dtype)

    def copy(tensor, device, non_blocking):
        events.append(f"copy to {device}" if non_blocking else "blocking copy")
        if device == "full":
            raise torch.cuda.OutOfMemoryError("CUDA out of memory")
        return tensor

    monkeypatch.setattr(torch.cuda, "device", partial(entered, "device"))
    monkeypatch.setattr(torch.cuda, "stream", partial(entered, "stream"))
    monkeypatch.setattr(torch, "empty", allocate)
    monkeypatch.setattr(torch.Tensor, "to", copy)
    stream = SimpleNamespace(synchronize=lambda: events.append("wait"))
    assert feeding._sent(rows, "card", stream)["image"][:, 0, 0, 0].tolist() == [0, 1, 2]
    assert events[:6] == ["device", "stream", "pin", "copy to card", "wait", "end of stream"]
    assert feeding._sent(rows, "full", stream)["image"][:, 0, 0, 0].tolist() == [0, 1, 2]
    assert events[-2:] == ["copy to full", "page"]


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
