"""Texts and reference implementations that several test files use."""

import random

import torch
from torch import nn

from textgen.data.tokenizer import Tokenizer
from textgen.data.vocabulary import BOS, Vocabulary
from textgen.models.cells import BUILT_IN
from textgen.models.checkpoint import Model
from textgen.models.hardware import seeded
from textgen.models.network import Network
from textgen.settings import Shape

PARAGRAPH = (
    "清晨的小镇还没有醒来，河边已经有人在洗菜。石桥上走过一位卖豆腐的老人，他的担子轻轻摇晃。"
    "学校的钟声响了三下，孩子们背着书包跑进巷口。太阳慢慢升起，屋顶的白霜化成水珠，新的一天就这样开始了。"
)


def _story():
    pick = random.Random(0).choice
    animals, verbs = ["cat", "dog", "fox", "owl", "hen"], ["saw", "chased", "fed", "heard"]
    places = ["barn", "river", "hill", "gate", "wood", "pond"]
    lines = (
        f"The {pick(animals)} {pick(verbs)} a {pick(animals)} by the {pick(places)}." for _ in range(700)
    )
    return "\n".join(lines) + "\n"


STORY = _story()


def random_model(cell="lstm", words="abcdef", kind="char", scale=3.0, documents=False, **shape):
    vocabulary = Vocabulary(words)
    with seeded(1):
        shape = Shape(**{"embedding": 6, "hidden": 10, "tie": False} | shape)
        network = Network(BUILT_IN.get(cell, cell), len(vocabulary), shape).eval()
    for weight in network.requires_grad_(False).parameters():
        weight *= scale
    network.output.bias.zero_()
    return Model(network, Tokenizer(kind, documents=documents), vocabulary, name=network.name)


def plain_log_probabilities(weights, cell, ids):
    """What predicts each of `ids`, and the token after them, from `torch.nn` and the weights alone."""
    weights = {name: tensor.float() for name, tensor in weights.items()}
    table = weights["embedding.weight"]
    recurrent = {name.split(".")[1]: w for name, w in weights.items() if name.startswith("recurrent.")}
    layers = getattr(nn, cell.upper())(
        table.shape[1], recurrent["weight_hh_l0"].shape[1], len(recurrent) // 4
    )
    layers.load_state_dict(recurrent)
    x, tied = table[torch.tensor([BOS, *ids])], "projection.weight" in weights
    with torch.no_grad():
        h = layers(nn.functional.layer_norm(x, x.shape[1:]) if tied else x)[0]
    logits = h @ weights["projection.weight"].T @ table.T if tied else h @ weights["output.weight"].T
    return (logits + weights["output.bias"]).log_softmax(-1)


def plain_losses(model, ids):
    ids = list(map(int, ids))
    return -plain_log_probabilities(model.network.state_dict(), model.cell, ids)[range(len(ids)), ids].numpy()
