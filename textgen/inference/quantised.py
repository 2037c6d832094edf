"""An 8-bit output layer for sampling. With a large vocabulary, reading fp32 weights is most of a step."""

import numpy as np
import torch

from textgen.inference.step import Array, Stepper

MOST_DIVERGENCE = 0.0005  # mean KL from the exact distribution, in nats


class QuantisedOutput:
    """`coldest` is the lowest temperature at which its rounding stays within MOST_DIVERGENCE."""

    def __init__(self, stepper: Stepper, typical: Array) -> None:
        """`typical` holds features that the model really produces: [rows, width]."""
        # Their mean goes into the bias, in full precision, and only the rest is rounded.
        self.centre = typical.mean(0)
        self.bias = stepper.logits(self.centre)
        self.scales = np.abs(stepper.weight).max(1) / 127 + 1e-30
        self.weight = torch.from_numpy(np.rint(stepper.weight / self.scales[:, None]).astype(np.int8)).T

        exact = torch.from_numpy(stepper.logits(typical)).double().log_softmax(-1)
        rounded = torch.from_numpy(np.concatenate([self.logits(row[None]) for row in typical]))
        divergence = (exact.exp() * (exact - rounded.double().log_softmax(-1))).sum(-1).mean()
        self.coldest = float(divergence.abs() / MOST_DIVERGENCE) ** 0.5  # errors grow as 1 / T

    def logits(self, features: Array) -> Array:
        x = features - self.centre
        scale = np.abs(x).max() / 127 + 1e-30
        sums = torch._int_mm(torch.from_numpy(np.rint(x / scale).astype(np.int8)), self.weight)
        logits = sums.numpy().astype(np.float32)
        logits *= self.scales
        logits *= scale
        logits += self.bias
        return logits
