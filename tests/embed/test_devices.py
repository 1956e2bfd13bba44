"""Choosing a device and explaining its failures, with torch's own messages from a mock card."""

import subprocess
import warnings
from types import SimpleNamespace

import numpy as np
import pytest
from models import needs, save_images

from gapdecomp import embed
from gapdecomp.embed import backends, devices
from gapdecomp.errors import GapDecompWarning, ModelError, StoreError

NO_KERNEL = "CUDA error: no kernel image is available for execution on the device"
CUBLAS = "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"
FULL = "CUDA out of memory. Tried to allocate 20.00 MiB"
OLD_DRIVER = "The NVIDIA driver on your system is too old (found version 11040)."


@pytest.fixture
def torch():
    return needs("torch")


def raising(error):
    def fail(*_, **__):
        raise error

    return fail


@pytest.fixture
def machine(torch, monkeypatch, tmp_path):
    """Set up a machine whose card fails to start, fails to multiply, or works."""
    ones = torch.ones

    def set_up(start=None, kernel=None, cuda="13.0", capability=(6, 1), listed=True, mps=False):
        class OnCard:
            def __init__(self, name):
                self.device = torch.device(torch.device(name).type, 0)

            def __matmul__(self, _):
                return raising(RuntimeError(kernel))() if kernel else ones(1)

        def allocate(*shape, device):
            if device == "cpu":
                return ones(*shape)
            return raising(start)() if start and device != "mps" else OnCard(device)

        smi = SimpleNamespace(stdout=b"GPU 0: GTX 1080 (UUID: GPU-0)")
        run = (lambda *_, **__: smi) if listed else raising(FileNotFoundError())
        monkeypatch.setattr(subprocess, "run", run)
        monkeypatch.setattr(devices, "_PCI_DEVICES", tmp_path)
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        monkeypatch.setattr(torch, "ones", allocate)
        monkeypatch.setattr(torch.version, "cuda", cuda)
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: start is None)
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "GTX 1080")
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_90a", "compute_90"])

    return set_up


@pytest.mark.parametrize(
    ("state", "words"),
    [
        (
            {"start": AssertionError("Torch not compiled with CUDA enabled"), "cuda": None},
            "built without CUDA. Install a CUDA build",
        ),
        ({"start": RuntimeError(OLD_DRIVER)}, "driver is too old.*CUDA 13.0. Update the driver"),
        ({"kernel": NO_KERNEL}, "GTX 1080 has compute capability 6.1.*7.5 to 9.0.*an older CUDA"),
        ({"kernel": NO_KERNEL, "capability": (12, 0)}, "capability 12.0.*a newer CUDA"),
        ({"kernel": CUBLAS}, "memory is full. End the programs"),
        ({"kernel": "CUDA error: unknown error"}, "torch says: CUDA error: unknown error"),
    ],
)
def test_a_card_that_torch_cannot_use(machine, state, words):
    machine(**state)
    with pytest.warns(GapDecompWarning, match=f"runs on the CPU.*{words}"):
        assert devices.choose_device("auto").type == "cpu"
    with pytest.raises(ModelError, match=f"'cuda:0' is not available.*{words}"):
        devices.choose_device("cuda:0")


def test_a_card_without_a_driver_is_found_and_no_card_is_no_warning(machine, tmp_path, monkeypatch):
    def plug_in(slot, vendor, kind):
        (tmp_path / slot).mkdir()
        (tmp_path / slot / "vendor").write_text(f"{vendor}\n")
        (tmp_path / slot / "class").write_text(f"{kind}\n")

    def quietly(name):
        with warnings.catch_warnings(action="error"):
            return devices.choose_device(name).type

    machine(start=RuntimeError("Found no NVIDIA driver on your system."), listed=False)
    plug_in("other graphics", "0x8086", "0x030000")
    plug_in("sound", "0x10de", "0x040300")
    assert quietly("auto") == "cpu"
    plug_in("card", "0x10de", "0x030200")
    with pytest.warns(GapDecompWarning, match="No NVIDIA driver is loaded.*install its driver"):
        devices.choose_device("auto")
    assert quietly("cpu") == "cpu"
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")  # hidden on purpose
    assert quietly("auto") == "cpu"


def test_auto_takes_cuda_and_then_mps(machine):
    machine(mps=True)
    assert devices.label(devices.choose_device("auto")) == "cuda:0 (GTX 1080)"
    machine(start=RuntimeError(), listed=False, mps=True)
    assert devices.choose_device("auto").type == "mps"


def test_a_name_that_is_no_device(torch):
    with pytest.raises(ModelError, match="'gpu' is not available. torch says: Expected one of"):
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
    with pytest.raises(StoreError, match="precision float32, not float16"):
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
def test_a_lack_of_memory_halves_the_batch_down_to_one(message, tiny, tmp_path, monkeypatch):
    encoder, folder = embed.Encoder(tiny, "cpu", batch_size=8), save_images(tmp_path, 9)
    expected, encode = encoder.images(folder).vectors, encoder.backend.encode_images
    released = []
    monkeypatch.setattr(devices, "release", released.append)
    fail = raising(RuntimeError(message))
    encoder.backend.encode_images = lambda x: fail() if len(x["image"]) > 3 else encode(x)
    np.testing.assert_allclose(encoder.images(folder).vectors, expected, atol=1e-6)
    assert (encoder.batch_size, len(released)) == (2, 2)
    encoder.backend.encode_images = fail
    with pytest.raises(ModelError, match="ran out of memory on a single image"):
        encoder.images(folder)


def test_other_failures_are_not_taken_for_a_lack_of_memory(tiny):
    encoder = embed.Encoder(tiny, "cpu")
    encoder.backend.encode_texts = raising(RuntimeError(NO_KERNEL))
    with pytest.raises(ModelError, match="has no kernels for this card.*set the device to cpu"):
        encoder.texts(["a", "b"])
    encoder.backend.encode_texts = raising(RuntimeError("shapes cannot be multiplied"))
    with pytest.raises(RuntimeError, match="shapes"):
        encoder.texts(["a", "b"])
    assert encoder.batch_size == 16


@pytest.mark.parametrize(
    ("step", "error", "words"),
    [
        ("read", MemoryError(), "This machine ran out of memory while loading.*smaller model"),
        ("move", RuntimeError(FULL), "ran out of memory while loading.*another device"),
        ("try", RuntimeError(CUBLAS), "ran out of memory while loading"),
        ("try", RuntimeError(NO_KERNEL), "failed while loading.*no kernels for this card"),
    ],
)
def test_failures_while_loading(step, error, words, tiny, monkeypatch):
    import open_clip

    loaded = backends.OpenClip.describe

    def describe(backend):  # the last thing before the model moves
        backend.module.to = raising(error)
        return loaded(backend)

    patches = {
        "read": (open_clip, "create_model_from_pretrained", raising(error)),
        "move": (backends.OpenClip, "describe", describe),
        "try": (backends.OpenClip, "encode_images", raising(error)),
    }
    monkeypatch.setattr(*patches[step])
    with pytest.raises(ModelError, match=words):
        embed.Encoder(tiny, "cpu")
