"""The optimisers: SGD, AdamW, and SOAP, which is AdamW in a rotated space."""

import torch
from torch import Tensor

from textgen.fast.adam import Update
from textgen.models.names import stored_name
from textgen.models.network import Network
from textgen.settings import Learning

EPSILON = 1e-8


def adam_update(
    weight: Tensor, gradient: Tensor, mean: Tensor, square: Tensor, step: int, rate: float,
    betas: tuple[float, float],
) -> None:  # fmt: skip
    """Kingma and Ba (2015). `mean` and `square` are running averages of the gradient and its square."""
    mean.lerp_(gradient, 1 - betas[0])
    square.lerp_(gradient * gradient, 1 - betas[1])
    size = (square / (1 - betas[1] ** step)).sqrt() + EPSILON
    weight -= rate * mean / (1 - betas[0] ** step) / size


class Optimizer:
    """Plain stochastic gradient descent. The others change only `update`."""

    def __init__(self, network: Network, settings: Learning) -> None:
        self.weights = {stored_name(name): weight for name, weight in network.named_parameters()}
        self.settings, self.steps = settings, 0
        self.state: dict[str, Tensor] = {}

    @torch.no_grad()
    def step(self, rate: float) -> None:
        self.steps += 1
        for name, weight in self.weights.items():
            if weight.grad is not None:
                self.decay(weight, rate)
                self.update(name, weight, weight.grad, rate)

    def decay(self, weight: Tensor, rate: float) -> None:
        """Shrink the matrices a little, apart from the gradient: Loshchilov and Hutter (2019)."""
        if self.settings.weight_decay and weight.dim() > 1:
            weight *= 1 - rate * self.settings.weight_decay

    def update(self, name: str, weight: Tensor, gradient: Tensor, rate: float) -> None:
        weight -= rate * gradient


class Adam(Optimizer):
    BETA1 = 0.9

    def __init__(self, network: Network, settings: Learning, adam: Update = adam_update) -> None:
        super().__init__(network, settings)
        self.adam, self.betas = adam, (self.BETA1, settings.beta2)
        for name, weight in self.weights.items():
            self.state[f"mean/{name}"] = torch.zeros_like(weight)
            self.state[f"square/{name}"] = torch.zeros_like(weight)

    def moments(self, name: str) -> tuple[Tensor, Tensor]:
        return self.state[f"mean/{name}"], self.state[f"square/{name}"]

    def update(self, name: str, weight: Tensor, gradient: Tensor, rate: float) -> None:
        self.adam(weight, gradient, *self.moments(name), self.steps, rate, self.betas)


class Soap(Adam):
    """One-sided SOAP: Vyas et al. (2024), "SOAP: improving and stabilizing Shampoo using Adam".

    Hidden units are strongly correlated, so plain Adam spends its steps on a few directions. Here
    Adam works along the principal axes of each recurrent matrix's gradient.
    """

    BETA1 = 0.8
    SMALL_OUTPUT = 512  # an output layer with fewer rows is rotated too
    COVARIANCE_EVERY, COVARIANCE_SHARE = 4, 0.1
    EARLY_TURNS, TURN_EVERY = (1, 4, 10, 20), 50  # the steps at which the axes are found anew
    ROW_RATE, ROW_DECAY_EVERY = 2, 8

    def __init__(
        self,
        network: Network,
        settings: Learning,
        adam: Update = adam_update,
        dtype: torch.dtype = torch.float32,
    ) -> None:
        super().__init__(network, settings, adam)
        self.dtype = dtype
        for name, weight in self.weights.items():
            small_output = name == "output.weight" and len(weight) < self.SMALL_OUTPUT
            if weight.dim() == 2 and (name.startswith(("recurrent", "projection")) or small_output):
                self.state[f"covariance/{name}"] = weight.new_zeros(weight.shape[1], weight.shape[1])
                self.state[f"axes/{name}"] = torch.eye(weight.shape[1], device=weight.device)

    def decay(self, weight: Tensor, rate: float) -> None:
        if weight.grad is None or not weight.grad.is_sparse:
            super().decay(weight, rate)
        elif self.steps % self.ROW_DECAY_EVERY == 0:  # unused rows too, or rare tokens are learnt by heart
            weight *= (1 - self.ROW_RATE * rate * self.settings.weight_decay) ** self.ROW_DECAY_EVERY

    def update(self, name: str, weight: Tensor, gradient: Tensor, rate: float) -> None:
        if gradient.is_sparse:
            self.update_rows(name, weight, gradient.indices()[0], gradient.values(), rate)
        elif f"axes/{name}" in self.state:
            gradient = gradient.to(self.dtype)
            axes, change = self.find_axes(name, gradient).to(self.dtype), torch.zeros_like(weight)
            super().update(name, change, (gradient @ axes).float(), rate)
            weight += change.to(self.dtype) @ axes.T
        else:
            super().update(name, weight, gradient, rate)

    def find_axes(self, name: str, gradient: Tensor) -> Tensor:
        covariance, axes = self.state[f"covariance/{name}"], self.state[f"axes/{name}"]
        if self.steps < 10 or self.steps % self.COVARIANCE_EVERY == 0:
            covariance.lerp_((gradient.T @ gradient).float(), self.COVARIANCE_SHARE)
        if (self.steps in self.EARLY_TURNS or self.steps % self.TURN_EVERY == 0) and (
            0 < covariance.trace() < torch.inf
        ):
            steadied = covariance / covariance.trace() + 1e-7 * torch.eye(len(axes), device=axes.device)
            new_axes = torch.linalg.eigh(steadied).eigenvectors
            turn, (mean, square) = axes.T @ new_axes, self.moments(name)
            mean.copy_(mean @ turn)  # Adam's averages turn with the axes
            square.copy_(square @ turn.square())
            axes.copy_(new_axes)
        return axes

    def update_rows(self, name: str, weight: Tensor, rows: Tensor, gradient: Tensor, rate: float) -> None:
        """Touch only the rows of a large vocabulary that were used. Momentum would be stale, so has none."""
        square = self.moments(name)[1]
        used, used_square = weight.index_select(0, rows), square.index_select(0, rows)
        betas = (0.0, self.betas[1])
        self.adam(
            used, gradient, torch.zeros_like(used), used_square, self.steps, self.ROW_RATE * rate, betas
        )
        weight.index_copy_(0, rows, used)
        square.index_copy_(0, rows, used_square)
