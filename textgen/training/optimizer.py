"""AdamW with gradient clipping, and two refinements of it.

It calls torch's fused kernel itself, because `torch.optim` takes over a second to import, has no
fused form for sparse gradients, and would make clipping another pass over the gradients.
"""

import torch
from torch import Tensor

from textgen.models.network import Network
from textgen.settings import Learning

DECAY_EVERY = 8  # steps between passes over the whole of a sparsely updated table


class Optimizer:
    def __init__(self, network: Network, settings: Learning, dtype: torch.dtype) -> None:
        self.parameters, self.settings, self.dtype = dict(network.named_parameters()), settings, dtype
        self.state = {"steps": network.embedding.weight.new_zeros(())}
        for name, parameter in self.parameters.items():
            self.state[f"mean/{name}"] = torch.zeros_like(parameter)
            self.state[f"square/{name}"] = torch.zeros_like(parameter)
            small_output = name == "output.weight" and len(parameter) < 512
            if settings.optimizer == "soap" and (".weight_" in name or "projection" in name or small_output):
                size = parameter.shape[1]
                self.state[f"covariance/{name}"] = parameter.new_zeros(size, size)
                self.state[f"axes/{name}"] = torch.eye(size, device=parameter.device)

    @torch.no_grad()
    def step(self, number: int, rate: float) -> Tensor:
        """Use up the gradients of step `number`, counted from 1. Returns their norm before clipping."""
        gradients, rows = {}, {}
        for name, parameter in self.parameters.items():
            assert parameter.grad is not None
            gradients[name], parameter.grad = parameter.grad, None
            if gradients[name].is_sparse:
                rows[name], gradients[name] = _used_rows(gradients[name])
        norm = torch.stack([g.flatten() @ g.flatten() for g in gradients.values()]).sum().sqrt()
        shrink = (norm / self.settings.clip).clamp(min=1) if self.settings.clip else torch.ones_like(norm)
        self.state["steps"].fill_(number)
        decay = self.settings.weight_decay

        for name, gradient in gradients.items():
            tensors = [self.parameters[name], self.state[f"mean/{name}"], self.state[f"square/{name}"]]
            if name in rows:
                self._update_rows(tensors, gradient, rows[name], rate, shrink)
                if number % DECAY_EVERY == 0:  # unused rows too, or rare tokens are learnt by heart
                    tensors[0].mul_((1 - rate * decay) ** DECAY_EVERY)
            elif f"axes/{name}" in self.state:
                self._soap(name, tensors, gradient.div_(shrink), rate, number)
            else:
                self._adam(tensors, gradient, rate, shrink, decay if gradient.dim() > 1 else 0.0)
        return norm

    def _adam(
        self,
        tensors: list[Tensor],
        gradient: Tensor,
        rate: float,
        shrink: Tensor | None,
        decay: float = 0.0,
        beta1: float = 0.9,
    ) -> None:
        weight, mean, square = tensors
        torch._fused_adamw_(
            [weight], [gradient], [mean], [square], [], [self.state["steps"]],
            lr=rate, beta1=beta1, beta2=self.settings.beta2, eps=1e-8, grad_scale=shrink,
            weight_decay=decay, amsgrad=False, maximize=False,
        )  # fmt: skip

    def _update_rows(
        self, tensors: list[Tensor], gradient: Tensor, rows: Tensor, rate: float, shrink: Tensor
    ) -> None:
        """Touch only the embedding rows that were used: with no momentum, which would be stale."""
        parts = [tensor.index_select(0, rows) for tensor in tensors]
        self._adam(parts, gradient, 2 * rate, shrink, beta1=0.0)
        for tensor, part in zip(tensors, parts, strict=True):
            tensor.index_copy_(0, rows, part)

    def _soap(self, name: str, tensors: list[Tensor], gradient: Tensor, rate: float, number: int) -> None:
        """One-sided SOAP: Adam along the principal axes of the gradient's rows.

        Hidden units are strongly correlated, so plain Adam spends its steps on a few directions.
        """
        weight, mean, square = tensors
        covariance, axes = self.state[f"covariance/{name}"], self.state[f"axes/{name}"]
        gradient = gradient.to(self.dtype)
        if number < 10 or number % 4 == 0:
            covariance.lerp_((gradient.T @ gradient).float(), 0.1)
        if (number in (1, 4, 10, 20) or number % 50 == 0) and 0 < covariance.trace() < torch.inf:
            steadied = covariance / covariance.trace() + 1e-7 * torch.eye(len(axes), device=axes.device)
            new_axes = torch.linalg.eigh(steadied).eigenvectors
            turn = axes.T @ new_axes
            mean.copy_(mean @ turn)
            square.copy_(square @ turn.square())
            axes.copy_(new_axes)
        axes, change = axes.to(self.dtype), torch.zeros_like(weight)
        self._adam([change, mean, square], (gradient @ axes).float(), rate, None)
        weight.mul_(1 - rate * self.settings.weight_decay).add_((change.to(self.dtype) @ axes.T).float())


def _used_rows(gradient: Tensor) -> tuple[Tensor, Tensor]:
    """The distinct rows of a sparse gradient, and the sum for each."""
    rows, places = gradient._indices()[0].unique(return_inverse=True)
    values = gradient._values()
    return rows, values.new_zeros(len(rows), values.shape[1]).index_add_(0, places, values)
