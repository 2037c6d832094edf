"""This machine: its cores, its GPU if that works, and how threads share them."""

import contextlib
import ctypes
import functools
import os
import platform
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch

from textgen.messages import Message, TextgenError

# oneDNN compiles a kernel for each new shape. Left alone it keeps thousands, hundreds of megabytes in all.
os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "128")
os.environ.setdefault("LRU_CACHE_CAPACITY", "32")
_CORES = torch.get_num_threads()  # read before any thread changes the default
_global_generator = threading.RLock()


def cores() -> int:
    """The cores to use. A Space's container sees its host's, so it states its share instead."""
    return max(1, min(_CORES, int(float(os.environ.get("CPU_CORES", _CORES)))))


def _gpus() -> list[str]:
    # A ZeroGPU Space pretends to have a GPU, but lends one only to a marked function.
    lent = os.environ.get("SPACES_ZERO_GPU", "").lower() in ("1", "t", "true")
    return [] if lent else [f"cuda:{index}" for index in range(torch.cuda.device_count())]


@functools.cache
def gpu_fault(name: str) -> Message | None:
    """Why a GPU cannot be used, if it cannot. torch also counts cards too old for it to run on."""
    try:
        with seeded(0), torch.enable_grad():
            outputs, _ = torch.nn.LSTM(8, 8).to(name)(torch.ones(2, 2, 8, device=name))
            outputs.sum().backward()
            outputs.sum().item()
    except Exception as error:
        return Message("The GPU failed a trial step ({reason:.200}).", reason=str(error).split("\n")[0])
    return None


def choose_device(name: str) -> torch.device:
    gpus = _gpus()
    if name == "auto":
        return torch.device(next((gpu for gpu in gpus if not gpu_fault(gpu)), "cpu"))
    if name not in (listed := ["cuda"] * bool(gpus) + gpus + ["cpu"]):
        raise TextgenError(
            "The device {name!r:.40} is not available. Choose from: {usable}.",
            name=name, usable=", ".join(listed),
        )  # fmt: skip
    if name != "cpu" and (fault := gpu_fault(name)):
        raise TextgenError("{fault} Use the device cpu, or update the driver.", fault=fault)
    return torch.device(name)


def device_notes(name: str) -> list[Message]:
    """Say why `auto` passed over a GPU."""
    if name == "auto" and _gpus() and choose_device(name).type == "cpu":
        return [Message("{fault} The run uses the CPU.", fault=gpu_fault(_gpus()[0]))]
    return []


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Borrow torch's global generator, from which a module's constructor draws its weights."""
    with _global_generator, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


def prepare_thread(threads: int) -> None:
    """Set up the calling thread for arithmetic on `threads` cores."""
    torch.set_flush_denormal(True)
    torch.get_num_threads()  # torch sets a thread up on first use, which would undo the next line
    torch.set_num_threads(threads)
    keep_freed_memory()


@contextlib.contextmanager
def parallel_map(count: int) -> Iterator[Callable[..., Iterator[Any]]]:
    """Give a `map` that shares the cores among `count` threads.

    A single thread is the caller's own. A second would start a second OpenMP team, and with more
    team members than cores they sleep between operations, which halves the speed.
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


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"{cores()} {platform.machine()} cores, {torch.backends.cpu.get_cpu_capability()}"
