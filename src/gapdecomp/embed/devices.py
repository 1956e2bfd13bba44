"""Choosing a device, computing on it, and saying what went wrong when it fails."""

import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from gapdecomp.diagnostics import issue, warning
from gapdecomp.errors import GapDecompWarning, ModelError, cause, require

# cuBLAS and cuDNN allocate outside torch, and say so in words of their own.
# cuDNN finds no engine or algorithm when none fits in memory; MPS caps the size of one buffer.
_NO_MEMORY = (
    *("out of memory", "can't allocate", "not enough memory", "invalid buffer size"),
    *("_status_alloc_failed", "_allocation_failed"),
    *("unable to find an engine", "unable to find a valid cudnn algorithm"),
)
_DEVICE_FAULTS = ("no kernel image", "cuda error", "cudnn", "cublas", "hip error", "mps backend")
_BUILDS = "https://pytorch.org/get-started/locally/ has a torch for each card and driver."


def choose_device(name: str) -> Any:
    """The device ``name``, once it has run a kernel. ``"auto"`` takes a GPU if it can."""
    torch = require("torch", "embed")
    # Where NVIDIA's driver is installed, a torch that cannot use it deserves a warning.
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    nvidia = torch.cuda.is_available() or (shutil.which("nvidia-smi") and not hidden)
    best = "cuda" if nvidia else "mps" if torch.backends.mps.is_available() else "cpu"
    try:
        # Allocating succeeds on a card that torch has no code for, so multiply, and wait for it.
        ones = torch.ones(2, 2, device=best if name == "auto" else name)
        (ones @ ones).sum().item()
        return ones.device
    except Exception as error:  # torch raises three different kinds here
        why = f"torch {torch.__version__} says: {cause(error)}. {_BUILDS}"
        if name != "auto":
            raise ModelError(f"The device {name!r} is not available. {why}") from error
    wording = "The GPU cannot be used, so this runs on the CPU, far more slowly. {why}"
    issue([warning(GapDecompWarning, "gpu_unusable", wording, why=why)])
    return torch.device("cpu")


def label(device: Any) -> str:
    """Such as ``"cuda:0 (NVIDIA A100)"``."""
    cuda = require("torch", "embed").cuda
    return f"{device} ({cuda.get_device_name(device)})" if device.type == "cuda" else str(device)


@contextmanager
def arithmetic(device: Any, precision: str) -> Iterator[None]:
    """Inference in float16, or in true float32: by default cuDNN keeps only TF32's ten bits."""
    torch = require("torch", "embed")
    cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
    switches: list[tuple[Any, str, Any]] = []
    if device.type == "cuda":
        try:
            switches = [(own, "allow_tf32", False) for own in (cudnn, matmul) if own.allow_tf32]
        except RuntimeError:  # the program has set torch's newer switches, and the two do not mix
            switches = [(own, "fp32_precision", "ieee") for own in (cudnn.conv, matmul)]
    rounding = torch.autocast(device.type, torch.float16, enabled=precision == "float16")
    with ExitStack() as undo, torch.inference_mode(), rounding:
        for owner, name, off in switches:
            undo.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, off)
        yield


def out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or any(sign in str(error).lower() for sign in _NO_MEMORY)


def release(device: Any) -> None:
    """Hand back the memory that torch has cached, which cuBLAS and cuDNN cannot draw on."""
    if device.type in ("cuda", "mps"):
        getattr(require("torch", "embed"), device.type).empty_cache()


@contextmanager
def explained(device: Any, doing: str, remedy: str) -> Iterator[None]:
    """Turn a device's failure into a ``ModelError``. ``remedy`` is for a lack of memory."""
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if out_of_memory(error):
            raise ModelError(f"{device} ran out of memory {doing}. {remedy}") from error
        if any(sign in str(error).lower() for sign in _DEVICE_FAULTS):
            raise ModelError(
                f"{device} failed {doing}: {cause(error)}. {_BUILDS} To go on without the GPU, "
                "set the device to cpu."
            ) from error
        raise
