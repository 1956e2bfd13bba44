"""Choosing a device and explaining its failures, with torch's own messages from a mock card."""

import shutil

import numpy as np
import pytest
from models import needs, save_images
from stores import PixelEncoder

from gapdecomp import embed
from gapdecomp.embed import backends, devices
from gapdecomp.errors import GapDecompWarning, ModelError, StoreError

NO_KERNEL = "CUDA error: no kernel image is available for execution on the device"
CUBLAS = "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"
FULL = "CUDA out of memory. Tried to allocate 20.00 MiB"
NO_CUDA = "Torch not compiled with CUDA enabled"


@pytest.fixture
def torch():
    return needs("torch")


def raising(error):
    def fail(*_, **__):
        raise error

    return fail


@pytest.fixture
def machine(torch, monkeypatch):
    """Set up a machine whose card fails to start, fails to multiply, or works."""
    ones = torch.ones

    def set_up(start=None, kernel=None, driver=True, mps=False):
        class OnCard:
            def __init__(self, name):
                self.device = torch.device(torch.device(name).type, 0)

            def __matmul__(self, _):
                return raising(RuntimeError(kernel))() if kernel else ones(1)

        def allocate(*shape, device):
            if device == "cpu":
                return ones(*shape)
            return raising(AssertionError(start))() if start and device != "mps" else OnCard(device)

        monkeypatch.setattr(shutil, "which", lambda _: driver)
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        monkeypatch.setattr(torch, "ones", allocate)
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: start is None)
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "GTX 1080")

    return set_up


@pytest.mark.parametrize("state", [{"start": NO_CUDA}, {"kernel": NO_KERNEL}])
def test_a_card_that_torch_cannot_use(machine, state):
    machine(**state)
    (words,) = state.values()
    with pytest.warns(GapDecompWarning, match=f"runs on the CPU.*{words}.*pytorch.org"):
        assert devices.choose_device("auto").type == "cpu"
    with pytest.raises(ModelError, match=f"'cuda:0' is not available.*{words}"):
        devices.choose_device("cuda:0")


@pytest.mark.filterwarnings("error")
def test_auto_takes_cuda_then_mps_then_the_cpu(machine, monkeypatch):
    machine(mps=True)
    assert devices.label(devices.choose_device("auto")) == "cuda:0 (GTX 1080)"
    machine(start=NO_CUDA, driver=False, mps=True)
    assert devices.choose_device("auto").type == "mps"
    machine(start=NO_CUDA, driver=False)
    assert devices.choose_device("auto").type == "cpu"
    machine(start=NO_CUDA)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")  # hidden on purpose
    assert devices.choose_device("auto").type == "cpu"


def test_a_name_that_is_no_device(torch):
    with pytest.raises(ModelError, match="'gpu' is not available.*Expected one of"):
        devices.choose_device("gpu")


def test_the_setup_is_told_and_a_copy_has_its_own_precision(tiny, tmp_path, capsys):
    encoder, folder = embed.Encoder(tiny, "cpu"), save_images(tmp_path, 2)
    half = encoder.at_precision("float16")
    assert (encoder.setup, half.setup) == ("cpu, float32", "cpu, float16")
    assert half.backend is encoder.backend
    gap = abs(half.images(folder, progress=True).vectors - encoder.images(folder).vectors).max()
    assert 0 < gap < 0.01
    assert "embedding on cpu, float16" in capsys.readouterr().err
    encoder.images(folder, out=tmp_path / "store")
    with pytest.raises(StoreError, match="precision was float32"):
        half.images(folder, out=tmp_path / "store")


@pytest.mark.parametrize(
    "message",
    [
        CUBLAS,
        "cuDNN error: CUDNN_STATUS_ALLOC_FAILED",
        "cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
        "GET was unable to find an engine to execute this computation",
        FULL,
    ],
)
def test_a_lack_of_memory_halves_the_batch_down_to_one(message, tmp_path, monkeypatch):
    encoder, folder = PixelEncoder(batch_size=8), save_images(tmp_path, 19)
    expected, encode = encoder.images(folder).vectors, encoder._encoded
    released = []
    monkeypatch.setattr(devices, "release", released.append)
    fail = raising(RuntimeError(message))
    encoder._encoded = lambda kind, x: fail() if len(x["image"]) > 3 else encode(kind, x)
    np.testing.assert_array_equal(encoder.images(folder).vectors, expected)
    assert (encoder.batch_size, len(released)) == (2, 2)
    encoder._encoded = fail
    with pytest.raises(ModelError, match="ran out of memory on a single image"):
        encoder.images(folder)


def test_other_failures_are_not_taken_for_a_lack_of_memory(tiny):
    encoder = embed.Encoder(tiny, "cpu")
    encoder.backend.encode_texts = raising(RuntimeError(NO_KERNEL))
    with pytest.raises(ModelError, match="no kernel image.*set the device to cpu"):
        encoder.texts(["a", "b"])
    encoder.backend.encode_texts = raising(RuntimeError("shapes cannot be multiplied"))
    with pytest.raises(RuntimeError, match="shapes"):
        encoder.texts(["a", "b"])
    assert encoder.batch_size == 16


@pytest.mark.parametrize(
    ("step", "error", "words"),
    [
        ("__init__", MemoryError(), "This machine ran out of memory.*smaller model"),
        ("encode_images", RuntimeError(CUBLAS), "ran out of memory while loading.*another device"),
        ("encode_images", RuntimeError(NO_KERNEL), "failed while loading.*no kernel image"),
    ],
)
def test_failures_while_loading(step, error, words, tiny, monkeypatch):
    monkeypatch.setattr(backends.OpenClip, step, raising(error))
    with pytest.raises(ModelError, match=words):
        embed.Encoder(tiny, "cpu")
