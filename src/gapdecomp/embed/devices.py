"""Choosing a device, and saying what went wrong when one fails."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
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
    wanted = _expected(torch) if name == "auto" else name
    try:
        # Allocating succeeds on a card that torch has no code for, so multiply, and wait for it.
        ones = torch.ones(2, 2, device=wanted)
        (ones @ ones).sum().item()
        return ones.device
    except Exception as error:  # torch raises three different kinds here
        why = f"torch {torch.__version__} says: {cause(error)}. {_BUILDS}"
        if name != "auto":
            raise ModelError(f"The device {name!r} is not available. {why}") from error
    wording = "The GPU cannot be used, so this runs on the CPU, far more slowly. {why}"
    issue([warning(GapDecompWarning, "gpu_unusable", wording, why=why)])
    return torch.device("cpu")


def _expected(torch: Any) -> str:
    """Where NVIDIA's driver is installed, a torch that cannot use it deserves a warning."""
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if torch.cuda.is_available() or (shutil.which("nvidia-smi") and not hidden):
        return "cuda"
    return "mps" if torch.backends.mps.is_available() else "cpu"


def label(device: Any) -> str:
    """Such as ``"cuda:0 (NVIDIA A100)"``."""
    import torch

    if device.type == "cuda":
        return f"{device} ({torch.cuda.get_device_name(device)})"
    return str(device)


def out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or any(sign in str(error).lower() for sign in _NO_MEMORY)


def release(device: Any) -> None:
    """Hand back the memory that torch has cached, which cuBLAS and cuDNN cannot draw on."""
    import torch

    if device.type in ("cuda", "mps"):
        getattr(torch, device.type).empty_cache()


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
