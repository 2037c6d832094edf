"""One token for each of many texts, in ONNX Runtime: exactly, or with the large matrices in 8 bits."""

import logging
import math
from collections.abc import Callable
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from textgen.data.vocabulary import BOS
from textgen.fast import trial
from textgen.models.network import Network
from textgen.models.state import parts_of

Array = NDArray[np.float32]
MOST_DIVERGENCE = 0.0006  # mean KL from the exact distribution in a trial, in nats
TRIAL_TOKENS = 64
WORTH_ROUNDING = 400_000  # multiply-adds per token


def take_step(
    run: Callable[..., Any], inputs: list[str], outputs: list[str], ids: list[int], state: list[Array]
) -> tuple[Array, list[Array]]:
    """The logits and the new state. `run` evaluates a `step_graph` that has these inputs and outputs."""
    logits, *state = run(outputs, dict(zip(inputs, [np.array(ids, np.int64), *state], strict=True)))
    return logits, state


class OnnxStep:
    """Stands for `inference.step.PlainStep`."""

    def __init__(self, network: Network, rounded: bool, threads: int) -> None:
        import onnxruntime

        from textgen.fast.graph import step_graph

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 4
        # Idle threads would spin for many milliseconds, and take a core from torch or from another model.
        options.add_session_config_entry("session.intra_op.spin_duration_us", "300")
        options.enable_cpu_mem_arena = False  # or each model keeps the memory of its largest batch
        graph, weights = step_graph(network, rounded)
        values = list(map(onnxruntime.OrtValue.ortvalue_from_numpy, weights.values()))
        options.add_external_initializers(list(weights), values)  # the session takes its own copy
        self.session = onnxruntime.InferenceSession(
            graph.SerializeToString(), options, ["CPUExecutionProvider"]
        )
        self.inputs = [each.name for each in self.session.get_inputs()]
        self.outputs = [each.name for each in self.session.get_outputs()]
        self.batches = self._is_the_same_in_a_crowd(network)

    def __call__(self, ids: list[int], state: list[Array]) -> tuple[Array, list[Array]]:
        return take_step(self.session.run, self.inputs, self.outputs, ids, state)

    def _is_the_same_in_a_crowd(self, network: Network) -> bool:
        """A seed must give one text, so streams share a batch only if that changes no bit."""
        logits = []
        for rows in (1, 2, 7):
            state = [part.detach().numpy() for part in parts_of(network.zero_state(rows))]
            logits.append(self([BOS] * rows, self([BOS] * rows, state)[1])[0])
        return bool((np.concatenate(logits) == logits[0]).all())


class FastSteps:
    """The steps made from a network's weights as they were at one moment."""

    def __init__(self, network: Network, threads: int) -> None:
        self.threads, self.digest = threads, _digest(network)
        self.code = trial.Code(network)
        self.exact = OnnxStep(network, False, threads)
        worth_it = network.sizes.multiply_adds > WORTH_ROUNDING
        self.rounded = OnnxStep(network, True, threads) if worth_it else None
        self._start = [part.detach().numpy() for part in parts_of(network.zero_state(1))]

    def for_temperature(self, temperature: float) -> OnnxStep:
        return self.rounded if self.rounded and temperature > self.coldest else self.exact

    @cached_property
    def coldest(self) -> float:
        """The lowest temperature at which rounding does no harm, judged on the model's own text."""
        if not self.rounded:
            return math.inf
        random, token, states, divergence = np.random.default_rng(0), BOS, [self._start] * 2, 0.0
        for _ in range(TRIAL_TOKENS):
            (exact, states[0]), (rounded, states[1]) = (
                self.exact([token], states[0]),
                self.rounded([token], states[1]),
            )
            probs, errors = np.exp(exact[0] - exact.max()), (rounded - exact)[0]
            probs /= probs.sum()
            # For small errors in the logits, the KL divergence is half their variance.
            divergence += float((probs * (errors - (probs * errors).sum()) ** 2).sum()) / 2 / TRIAL_TOKENS
            token = min(len(probs) - 1, int(probs.cumsum().searchsorted(random.random())))
        return math.sqrt(divergence / MOST_DIVERGENCE)  # errors in the logits grow as 1 / T


@torch.no_grad()
def stands_for(step: Callable[[list[int], list[Array]], tuple[Array, list[Array]]], network: Network) -> bool:
    ids, start = trial.trial_input(network, trial.STEPS)
    logits, after = network(ids, start)

    def results() -> list[Tensor]:
        state = [part.detach().numpy() for part in parts_of(start)]
        for row in ids.tolist():
            last, state = step(row, state)
        return list(map(torch.from_numpy, [last, *state]))

    return trial.agrees(results, [logits[-1], *parts_of(after)])


_kept: WeakKeyDictionary[Network, FastSteps] = WeakKeyDictionary()


def fast_steps(network: Network, threads: int, plain: bool = False) -> FastSteps | None:
    """Steps that stand for the network as it is now, if there are any."""
    if not trial.allowed(network, plain):
        return None
    try:
        kept = _kept.get(network)
        same_weights = kept and (kept.threads, kept.digest) == (threads, _digest(network))
        if (
            kept
            and same_weights
            and (trial.Code(network).is_like(kept.code) or stands_for(kept.exact, network))
        ):
            return kept
        steps = FastSteps(network, threads)
    except Exception:
        logging.getLogger("textgen").debug("The network has no fast step", exc_info=True)
        return None
    if not stands_for(steps.exact, network):
        return None
    _kept[network] = steps
    return steps


def _digest(network: Network) -> int:
    """Reads every weight: torch's own count of changes misses those made through `.data`."""
    import xxhash

    digest = xxhash.xxh3_64()
    for tensor in (*network.parameters(), *network.buffers()):
        digest.update(tensor.detach().contiguous().numpy().data)
    return digest.intdigest()
