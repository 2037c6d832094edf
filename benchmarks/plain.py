"""The baselines: what one would write with `torch.nn` and no tuning."""

import itertools
import time

import numpy as np
import torch
from torch import nn

from textgen.data.vocabulary import BOS


class PlainRecipe(nn.Module):
    """The settings of PyTorch's word-language-model example, with tied weights."""

    BATCH, WINDOW = 20, 35

    def __init__(self, corpus):
        super().__init__()
        torch.manual_seed(0)
        self.corpus, size = corpus, len(corpus.vocabulary)
        self.embedding, self.drop = nn.Embedding(size, 200), nn.Dropout(0.2)
        self.lstm, self.output = nn.LSTM(200, 200, 2, dropout=0.2), nn.Linear(200, size)
        self.output.weight = self.embedding.weight
        nn.init.uniform_(self.embedding.weight, -0.1, 0.1)
        nn.init.zeros_(self.output.bias)
        self.rate = 20.0

    def losses(self, ids, batch):
        columns, state = torch.from_numpy(ids[: len(ids) // batch * batch]).long().view(batch, -1).T, None
        for inputs, targets in zip(
            columns[:-1].split(self.WINDOW), columns[1:].split(self.WINDOW), strict=True
        ):
            outputs, state = self.lstm(self.drop(self.embedding(inputs)), state)
            state = tuple(part.detach() for part in state)
            yield (
                nn.functional.cross_entropy(self.output(self.drop(outputs)).flatten(0, 1), targets.flatten()),
                targets.numel(),
            )

    def steps(self):
        self.train()
        for loss, tokens in self.losses(self.corpus.train, self.BATCH):
            self.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(self.parameters(), 0.25)
            for weight in self.parameters():
                weight.data.add_(weight.grad, alpha=-self.rate)
            yield tokens


def epoch_time(corpus, seconds=4):
    """The plain recipe's time for one pass, from a few seconds of it."""
    steps = PlainRecipe(corpus).steps()
    list(itertools.islice(steps, 3))
    started, tokens = time.perf_counter(), 0
    while time.perf_counter() - started < seconds and (more := next(steps, 0)):
        tokens += more
    return (time.perf_counter() - started) * len(corpus.train) / tokens


class PlainModel(nn.Module):
    """A textgen network's weights in `torch.nn`'s own layers."""

    def __init__(self, network):
        super().__init__()
        self.network, shape = network, network.shape
        self.layers = getattr(nn, network.name.upper())(shape.embedding, shape.hidden, shape.layers)
        weights = network.state_dict().items()
        self.layers.load_state_dict({k.split(".")[1]: w for k, w in weights if k.startswith("recurrent")})

    def forward(self, ids, state=None):
        outputs, state = self.layers(self.network.embed(ids), state)
        return self.network.output(self.network.projection(outputs[-1])), state


@torch.no_grad()
def decode_plainly(plain, length):
    token, state = torch.tensor([[BOS]]), None
    for _ in range(length):
        logits, state = plain(token, state)
        token = torch.multinomial((logits / 0.8).softmax(-1), 1)


def decode_in_onnx_runtime(session, length):
    """One fp32 step a call, then the softmax and the draw."""
    random, names = np.random.default_rng(0), [each.name for each in session.get_inputs()]
    token, state = BOS, [np.zeros((1, each.shape[1]), np.float32) for each in session.get_inputs()[1:]]
    for _ in range(length):
        logits, *state = session.run(None, dict(zip(names, [np.array([token]), *state], strict=True)))
        ends = np.exp((logits[0] - logits.max()) / 0.8).cumsum()
        token = min(len(ends) - 1, ends.searchsorted(np.float32(random.random()) * ends[-1]))


@torch.no_grad()
def score_plainly(plain, ids, first=1):
    """A fresh window of up to 100 tokens for each token."""
    ids = torch.from_numpy(ids).long()
    windows = (ids[max(0, i - 100) : i, None] for i in range(first, len(ids)))
    return [
        -plain(window)[0].log_softmax(-1)[0, target].item()
        for window, target in zip(windows, ids[first:], strict=True)
    ]
