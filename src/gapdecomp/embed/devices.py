"""Choosing a device, and saying what went wrong when one fails."""

from __future__ import annotations

import os
import subprocess
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from gapdecomp.errors import GapDecompWarning, ModelError, cause, require

# cuBLAS and cuDNN allocate outside torch, and say so in words of their own.
# cuDNN finds no engine or algorithm when none fits in memory; MPS caps the size of one buffer.
_NO_MEMORY = (
    "out of memory",
    "can't allocate",
    "not enough memory",
    "_status_alloc_failed",
    "_allocation_failed",
    "unable to find an engine",
    "unable to find a valid cudnn algorithm",
    "invalid buffer size",
)
_NO_KERNEL = "no kernel image"
_DEVICE_FAULTS = (_NO_KERNEL, "cuda error", "cudnn", "cublas", "hip error", "mps backend")
_BUILDS = "https://pytorch.org/get-started/locally/"
_PCI_DEVICES = Path("/sys/bus/pci/devices")
_NVIDIA, _DISPLAY = "0x10de", "0x03"  # a PCI vendor, and a PCI class


def choose_device(name: str) -> Any:
    """The device ``name``, once it has run a kernel. ``"auto"`` takes the first that does."""
    torch = require("torch", "embed")
    if name != "auto":
        try:
            return _tried(name)
        except Exception as error:  # torch raises three different kinds here
            raise ModelError(
                f"The device {name!r} is not available. {_why(name, error)}"
            ) from error
    for kind in ("cuda", "mps"):
        if _expected(kind):
            try:
                return _tried(kind)
            except Exception as error:
                warnings.warn(
                    f"The GPU cannot be used, so this runs on the CPU, far more slowly. "
                    f"{_why(kind, error)} To silence this warning, set the device to cpu.",
                    GapDecompWarning,
                    stacklevel=2,
                )
    return torch.device("cpu")


def label(device: Any) -> str:
    """Such as ``"cuda:0 (NVIDIA A100)"``."""
    import torch

    if device.type == "cuda":
        return f"{device} ({torch.cuda.get_device_name(device)})"
    return str(device)


def out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or _says(error, *_NO_MEMORY)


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
        if _says(error, *_DEVICE_FAULTS):
            raise ModelError(
                f"{device} failed {doing}. {_why(str(device), error)} To go on without it, set "
                "the device to cpu."
            ) from error
        raise


def _says(error: BaseException, *signs: str) -> bool:
    return any(sign in str(error).lower() for sign in signs)


def _tried(name: str) -> Any:
    """Allocating succeeds on a card that torch has no code for, so multiply, and wait for it."""
    import torch

    ones = torch.ones(2, 2, device=name)
    (ones @ ones).sum().item()
    return ones.device


def _expected(kind: str) -> bool:
    """Whether the user has reason to expect that this kind of device is used."""
    import torch

    if kind == "mps":
        return bool(torch.backends.mps.is_available())
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return torch.cuda.is_available() or (not hidden and _has_nvidia_card())


def _has_nvidia_card() -> bool:
    """Asked of the driver and then of Linux, since torch may know of neither."""
    with suppress(OSError, subprocess.SubprocessError):
        listed = subprocess.run(["nvidia-smi", "-L"], capture_output=True, timeout=10)
        if listed.stdout.startswith(b"GPU "):
            return True
    with suppress(OSError):
        return any(
            (slot / "vendor").read_text().startswith(_NVIDIA)
            and (slot / "class").read_text().startswith(_DISPLAY)
            for slot in _PCI_DEVICES.iterdir()
        )
    return False


def _why(name: str, error: BaseException) -> str:
    """Sentences on why the device ``name`` raised ``error``, and on how to mend it."""
    import torch

    build = f"torch {torch.__version__}"
    if out_of_memory(error):
        return "Its memory is full. End the programs that hold it, or name another device."
    if _says(error, _NO_KERNEL, "_status_arch_mismatch"):
        return f"{_unsupported(name, build)} See {_BUILDS}."
    if str(name).startswith("cuda") and not (torch.version.cuda or torch.version.hip):
        return f"This is {build}, built without CUDA. Install a CUDA build: see {_BUILDS}."
    if _says(error, "too old", "driver version is insufficient"):
        return (
            f"The NVIDIA driver is too old for {build}, which needs CUDA {torch.version.cuda}. "
            "Update the driver, or install a torch built for the CUDA version that nvidia-smi "
            f"shows: see {_BUILDS}."
        )
    if _says(error, "no nvidia driver"):
        return (
            "No NVIDIA driver is loaded. If there is a card, install its driver and restart; a "
            "container also needs to be given the card (docker run --gpus all)."
        )
    if _says(error, "invalid device ordinal"):
        return f"torch sees {torch.cuda.device_count()} card(s), numbered from cuda:0."
    return f"torch says: {cause(error)}."


def _unsupported(name: str, build: str) -> str:
    import torch

    try:
        major, minor = torch.cuda.get_device_capability(name)
        card = torch.cuda.get_device_name(name)
        built = [int("".join(filter(str.isdigit, code))) for code in torch.cuda.get_arch_list()]
        oldest, newest = min(built), max(built)
    except Exception:  # a card that has failed may answer no more questions
        return f"{build} has no kernels for this card. Install a build that supports it."
    which = "a newer" if 10 * major + minor > newest else "an older"
    return (
        f"The {card} has compute capability {major}.{minor}, and {build} has kernels for "
        f"{oldest / 10} to {newest / 10}. Install a torch built for {which} CUDA version."
    )
