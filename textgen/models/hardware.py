"""What this machine does quickly, and how to ask it."""

import contextlib
import ctypes
import functools
import os
import platform
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from textgen.messages import TextgenError

_ONEDNN = torch.backends.mkldnn.is_available() and platform.machine() in ("x86_64", "AMD64")
_CORES = torch.get_num_threads()  # read before any thread changes the default


def cores() -> int:
    """The cores to use. A Space's container sees its host's, so it states its share instead."""
    return max(1, min(_CORES, int(float(os.environ.get("CPU_CORES", _CORES)))))


def choose_device(name: str) -> torch.device:
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    usable = ["cuda"] * bool(gpus) + gpus + ["cpu"]
    if name != "auto" and name not in usable:
        raise TextgenError(
            "The device {name!r:.40} is not available. Choose from: {usable}.",
            name=name, usable=", ".join(usable),
        )  # fmt: skip
    return torch.device(usable[0] if name == "auto" else name)


def fastest_dtype(device: torch.device) -> torch.dtype:
    """bf16 where the hardware multiplies it. Emulated, it is many times slower than fp32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:  # oneDNN says yes on any AVX-512, and the processor's flags ignore oneDNN's switches
        native = _ONEDNN and torch.ops.mkldnn._is_mkldnn_bf16_supported()
        native = native and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32


def has_fast_int8() -> bool:
    return torch.backends.cpu.get_cpu_capability() == "AVX512" and torch.cpu._is_vnni_supported()


def prepare_thread(threads: int) -> None:
    """Set up the calling thread for arithmetic on `threads` cores."""
    torch.set_flush_denormal(True)
    torch.get_num_threads()  # torch sets a thread up on first use, which would undo the next line
    torch.set_num_threads(threads)
    keep_freed_memory()


@contextlib.contextmanager
def lanes(count: int) -> Iterator[Callable[..., Iterator[Any]]]:
    """Give a `map` that shares the cores among `count` threads.

    A single lane is the caller's own thread. A second thread would start a second OpenMP team, and
    with more team members than cores they sleep between operations, which halves the speed.
    """
    before = torch.get_num_threads()
    try:
        prepare_thread(cores() if count == 1 else 1)
        with ThreadPoolExecutor(count, "cell", prepare_thread, (max(1, cores() // count),)) as pool:
            yield map if count == 1 else pool.map
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(before)


@functools.cache
def keep_freed_memory() -> None:
    """Stop glibc from giving each step's tensors back to the system, to be paged in again.

    All threads share one heap, or each would keep a store of its own.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, top_pad, mmap_threshold, most_heaps = -1, -2, -3, -8
        for option, megabytes in ((trim_threshold, 256), (top_pad, 64), (mmap_threshold, 32)):
            ctypes.CDLL(None).mallopt(option, megabytes << 20)
        ctypes.CDLL(None).mallopt(most_heaps, 1)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear` without autograd. In fp32, oneDNN is up to twice as fast as torch's default."""
    if _ONEDNN and x.is_cpu and x.dtype == torch.float32 and x.is_contiguous() and len(x) > 1:
        return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    return F.linear(x, weight, bias)


def packed(weight: Tensor, rows: int, bias: Tensor | None = None) -> Callable[[Tensor], Tensor]:
    """`linear` for a weight that is used many times, and so is worth laying out for oneDNN."""
    if not (_ONEDNN and weight.is_cpu and rows > 1 and weight.dtype != torch.float64):
        return lambda x: F.linear(x, weight, bias)
    laid_out = torch.ops.mkldnn._reorder_linear_weight(weight.contiguous(), rows)
    product = torch.ops.mkldnn._linear_pointwise.default
    return lambda x: product(x, laid_out, bias, "none", [], "")


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"{cores()} {platform.machine()} cores, {torch.backends.cpu.get_cpu_capability()}"
