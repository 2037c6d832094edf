"""Store a network's weights under `torch.nn`'s names, so that `nn.LSTM` can load them too."""

import re
from typing import Any

from torch import Tensor, nn


def stored_name(name: str) -> str:
    """`recurrent.0.weight_ih` is stored as `recurrent.weight_ih_l0`."""
    return re.sub(r"^recurrent\.(\d+)\.(.+)", r"recurrent.\2_l\1", name)


def use_torch_names(network: nn.Module) -> None:
    network.register_state_dict_post_hook(_on_saving)
    network.register_load_state_dict_pre_hook(_on_loading)


def _on_saving(network: Any, weights: dict[str, Tensor], prefix: str, _: object) -> None:
    if network.shape.tie:
        del weights[prefix + "output.weight"]  # it is the embedding
    for name in [name for name in weights if name.startswith(prefix)]:
        weights[prefix + stored_name(name.removeprefix(prefix))] = weights.pop(name)


def _on_loading(network: Any, weights: dict[str, Tensor], prefix: str, *_: object) -> None:
    for name in list(weights):
        weights[re.sub(r"recurrent\.(.+)_l(\d+)$", r"recurrent.\2.\1", name)] = weights.pop(name)
    if network.shape.tie and prefix + "embedding.weight" in weights:
        weights[prefix + "output.weight"] = weights[prefix + "embedding.weight"]
