"""How fast this machine trains: measured once, and remembered."""

import contextlib
import functools
import json
import platform
from concurrent.futures import ThreadPoolExecutor

import torch

from textgen.data.batches import Batch
from textgen.fast.arithmetic import fastest_dtype
from textgen.messages import TextgenError
from textgen.models import hardware
from textgen.models.cells import LSTM
from textgen.models.network import Network
from textgen.settings import Course, Learning, Shape
from textgen.storage import home, write_atomically
from textgen.training.learner import Learner

GPU_SPEED = 1e12  # a guess: no GPU has been measured
SHAPE, VOCABULARY, WINDOW, BATCH, SECONDS = Shape(64, 256, 1, False), 128, 24, 32, 0.15  # what is timed
IN_PRACTICE = 0.7  # of the timed step's speed: real steps also rotate gradients and sample the softmax
SHARING = 0.7  # n cores are about n to this power times as fast as one


def training_speed(course: Course) -> float:
    """Forward multiply-adds a second, backward pass and update included."""
    device = hardware.choose_device(course.device)
    if device.type == "cuda":
        return GPU_SPEED
    bf16 = course.precision == "auto" and not course.plain and fastest_dtype(device) == torch.bfloat16
    return _one_core("auto" if bf16 else "fp32", course.plain) * IN_PRACTICE * hardware.cores() ** SHARING


@functools.cache
def _one_core(precision: str, plain: bool) -> float:
    capability, path = torch.backends.cpu.get_cpu_capability(), home() / "speed.json"
    key = f"{platform.node()}, {capability}, torch {torch.__version__}, {precision}{', plain' * plain}"
    known = {}
    with contextlib.suppress(OSError, ValueError, TypeError):
        known = {name: float(speed) for name, speed in dict(json.loads(path.read_bytes())).items()}
    if not 0 < known.get(key, 0) < GPU_SPEED:
        threads = torch.get_num_threads()
        with ThreadPoolExecutor(1, "speed", hardware.prepare_thread, (1,)) as thread:
            known[key] = thread.submit(
                _measure, Course(window=WINDOW, precision=precision, plain=plain)
            ).result()
        torch.set_num_threads(threads)
        with contextlib.suppress(TextgenError):
            write_atomically(path, json.dumps(known, indent=1).encode())
    return known[key]


def _measure(course: Course) -> float:
    """One thread's own CPU time, so that other work on the machine hardly counts."""
    with hardware.seeded(0):
        network, ids = Network(LSTM, VOCABULARY, SHAPE), torch.randint(4, VOCABULARY, (WINDOW + 1, BATCH))
    settings = Learning("adam", 0.001, beta2=0.99, weight_decay=0, dropout=0, weight_drop=0, slow_start=0)
    learner, batch = (
        Learner(network, settings, course, torch.ones(VOCABULARY)),
        Batch(ids[:-1], ids[1:], ids[0] < 0),
    )
    learner.warm_up(batch)
    while learner.standing.seconds < SECONDS:
        learner.learn([batch], [0])
    return network.sizes.multiply_adds * learner.standing.tokens / learner.standing.seconds
