"""What sampling needs from a model: its exact step and, where that pays, a faster one in 8 bits."""

import copy
import math
from weakref import WeakKeyDictionary

import numpy as np
import torch

from textgen.data.vocabulary import BOS
from textgen.inference.products import SMALL, Array, Exact, Rounded
from textgen.inference.step import Product, Stepper
from textgen.models.checkpoint import Model
from textgen.models.hardware import has_fast_int8
from textgen.settings import Sampling

MOST_DIVERGENCE = 0.0005  # mean KL from the exact distribution, in nats
TRIAL = 96  # tokens, on which the two steps are compared


class Decoder:
    def __init__(self, model: Model, quantise: bool = True) -> None:
        self.exact = self.rounded = Stepper(model.network)
        self.coldest = math.inf  # the lowest temperature at which rounding stays within MOST_DIVERGENCE
        if quantise and has_fast_int8() and max(w.numel() for w in model.network.parameters()) > SMALL:
            self._round(model.network.zero_state(1).numpy())

    def stepper_for(self, sampling: Sampling) -> Stepper:
        # Top-k and top-p cut at an edge that rounding could move, so they use exact logits.
        uncut = sampling.top_k == 0 and sampling.top_p == 1
        return self.rounded if uncut and sampling.temperature > self.coldest else self.exact

    def _round(self, start: Array) -> None:
        """Let the exact step write a text, round for the values met on the way, and measure the harm."""
        state, random = start.copy(), np.random.default_rng(0)
        tokens, outputs, features, logits = [BOS], [], [], []
        for _ in range(TRIAL):
            features.append(self.exact.step(tokens[-1:], state).copy())
            outputs.append(state[:, 0].copy())
            logits.append(self.exact.logits(features[-1]))
            noise = random.standard_exponential(logits[-1].shape, np.float32)
            tokens.append(int((logits[-1] - np.log(noise + 1e-30)).argmax()))  # the Gumbel trick

        self.rounded = copy.copy(self.exact)
        self.rounded.from_state = list(map(_rounded, self.exact.from_state, np.concatenate(outputs, 1)))
        self.rounded.logits = _rounded(self.exact.logits, np.concatenate(features))

        again = [self.rounded.logits(self.rounded.step([token], start)) for token in tokens[:-1]]
        exact, rounded = (torch.from_numpy(np.concatenate(each)).log_softmax(-1) for each in (logits, again))
        divergence = (exact.exp() * (exact - rounded)).sum(-1).mean()
        self.coldest = float(divergence.abs() / MOST_DIVERGENCE) ** 0.5  # errors grow as 1 / T


def _rounded(product: Product, typical: Array) -> Product:
    if isinstance(product, Exact) and product.weight.numel() > SMALL and typical.shape[1] > 16:
        return Rounded(product, typical)
    return product


_decoders: WeakKeyDictionary[Model, Decoder] = WeakKeyDictionary()


def decoder_for(model: Model) -> Decoder:
    if model not in _decoders:
        _decoders[model] = Decoder(model)
    return _decoders[model]
