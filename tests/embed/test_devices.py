"""Choosing a device and explaining its failures, with torch's own messages from a mock card."""

import re
import shutil

import numpy as np
import pytest
from models import needs, save_images, save_tiny_clip
from stores import PixelEncoder

from gapdecomp import embed
from gapdecomp.embed import backends, devices, feeding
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
    with pytest.raises(StoreError, match="precision: float16, not float32"):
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
    encoder._encoded = lambda kind, x, p: fail() if len(x["image"]) > 3 else encode(kind, x, p)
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


@pytest.mark.filterwarnings("ignore::UserWarning")  # that there is no card
@pytest.mark.parametrize("switches", ["untouched", "older", "newer"])
def test_float32_on_a_card_is_not_tf32_and_the_programs_choice_returns(torch, switches):
    cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
    if switches == "newer" and not hasattr(cudnn, "conv"):
        pytest.skip("they came with torch 2.9")

    def in_use():
        if hasattr(cudnn, "conv"):
            return [own.fp32_precision == "tf32" for own in (cudnn.conv, matmul)]
        return [cudnn.allow_tf32, matmul.allow_tf32]

    try:
        if switches == "older":
            torch.set_float32_matmul_precision("high")
        elif switches == "newer":
            matmul.fp32_precision = "tf32"
        with devices.arithmetic(torch.device("cuda"), "float32"):
            assert in_use() == [False, False]
        assert in_use() == [True, switches != "untouched"]
    finally:
        matmul.allow_tf32 = False


@pytest.fixture
def as_on_a_gpu(torch, monkeypatch):
    """The CPU, but ``auto`` begins in float16."""
    load = backends.load

    def loaded(name):
        backend = load(name)
        devices.choose_device.chosen.type = "cpu"
        return backend

    class Device(str):
        type = "cuda"

    def choose(_):
        choose.chosen = Device("cpu")
        return choose.chosen

    monkeypatch.setattr(devices, "choose_device", choose)
    monkeypatch.setattr(backends, "load", loaded)


@pytest.mark.parametrize("tower", ["visual", "text"])
def test_a_model_that_overflows_in_float16_gets_float32s_vectors(tower, as_on_a_gpu, tmp_path):
    from safetensors.torch import save_file

    name, model = save_tiny_clip(tmp_path / "model")
    (model.visual.proj if tower == "visual" else model.text_projection).data.mul_(1e6)
    save_file(model.state_dict(), tmp_path / "model" / "open_clip_model.safetensors")
    auto, exact = embed.Encoder(name), embed.Encoder(name, precision="float32")
    if tower == "visual":
        folder = save_images(tmp_path / "photos", 2)
        assert auto.info["precision"] == "float32"
        np.testing.assert_array_equal(auto.images(folder).vectors, exact.images(folder).vectors)
        with pytest.raises(ModelError, match="overflows in float16"):
            embed.Encoder(name, precision="float16")
    else:  # which the trial at loading does not see
        assert auto.info["precision"] == "float16"
        np.testing.assert_array_equal(auto.texts("a dog").vectors, exact.texts("a dog").vectors)


def test_the_check_passes_a_sound_device_and_fails_a_wrong_one(tiny, tmp_path, cli, monkeypatch):
    folder = save_images(tmp_path / "photos", 3)
    command = ["embed", folder, "--check", "--model", tiny, "--out", tmp_path / "store"]
    least = {}
    for precision in ("float32", "float16"):
        run = cli(*command, "--precision", precision)
        assert run.status == 0
        least[precision] = float(re.search(r"CPU is (\S+), over 3 images", run.out)[1])
        assert re.search(r"\d images a second.*\d for the model's bare forward pass", run.out)
    assert 0.999 < least["float16"] <= least["float32"] == 1
    assert not (tmp_path / "store").exists()
    finish = feeding.Preprocessor.finish

    def blue_first(self, batch):
        return {key: value.flip(1) for key, value in finish(self, batch).items()}

    monkeypatch.setattr(feeding.Preprocessor, "finish", blue_first)
    run = cli(*command)
    assert (run.status, "should reach 0.999" in run.err) == (2, True)
