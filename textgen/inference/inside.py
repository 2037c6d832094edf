"""Look inside a model: what it expects next, what swayed it, and how far its gates open."""

import numpy as np
import torch
from numpy.typing import NDArray

from textgen.data.vocabulary import BOS, Ids
from textgen.inference.decoder import decoder_for
from textgen.inference.products import Array
from textgen.inference.prompt import feed
from textgen.inference.sampling import keep_top_p, weigh
from textgen.messages import Message
from textgen.models.checkpoint import Model
from textgen.models.network import Network
from textgen.settings import Sampling

# Where each gate is in what the step returns, and its name.
GATES = {"rnn": {}, "lstm": {0: "input", 1: "forget", 3: "output"}, "gru": {0: "reset", 1: "update"}}
GATE_NAMES = {
    "input": Message("input gate"),
    "forget": Message("forget gate"),
    "output": Message("output gate"),
    "reset": Message("reset gate"),
    "update": Message("update gate"),
}


def next_tokens(model: Model, typed: str, settings: Sampling, count: int = 8) -> list[tuple[str, str, float]]:
    """The likeliest draws: each token, its text when added to the prompt, and its chance."""
    stepper = decoder_for(model).exact
    prompt = feed(model, stepper, typed)
    weights = weigh(stepper.logits(prompt.features)[0], settings.temperature, settings.top_k)
    weights = keep_top_p(weights, settings.top_p)
    found = []
    for i in np.argsort(-weights, kind="stable")[: min(count, np.count_nonzero(weights))].tolist():
        token = model.vocabulary.spell(i)
        [text] = model.tokenizer.spaced([token], after=prompt.tokens)
        found.append((token, text, float(weights[i] / weights.sum())))
    return found


def sway(network: Network, inputs: torch.Tensor, targets: torch.Tensor) -> Array:
    """The size of the gradient of each row's last prediction with respect to each of its inputs.

    inputs: [time, rows]; targets: [rows]. Returns [time, rows].
    """
    with torch.enable_grad():
        embedded = network.embed(inputs).detach().requires_grad_()
        features, _ = network.read(embedded, network.zero_state(len(targets)))
        logits = torch.nn.functional.linear(features[-1], *network.output_layer())
        loss = torch.nn.functional.cross_entropy(logits, targets, reduction="sum")
        return torch.autograd.grad(loss, embedded)[0].double().norm(dim=-1).float().numpy()


def memory(model: Model, ids: Ids) -> Array:
    """How much each earlier token sways the prediction of the last one."""
    text = torch.from_numpy(np.append(BOS, ids))
    return sway(model.network, text[:-1, None], text[-1:])[1:, 0]


def gate_openings(model: Model, ids: Ids) -> dict[str, list[float]]:
    """Each gate's mean opening in the top layer, as each token is read."""
    stepper, state = decoder_for(model).exact, model.network.zero_state(1).numpy()
    stepper.step([BOS], state)
    gates: list[Array] = []
    for token in ids.tolist():
        stepper.step([token], state, gates)
    size, top = model.network.shape.hidden, gates[len(state) - 1 :: len(state)]
    return {
        name: [float(g[0, i * size : (i + 1) * size].mean()) for g in top]
        for i, name in GATES[model.cell].items()
    }


def repetition(tokens: list[str], span: int = 4) -> float:
    """The share of a text's runs of `span` tokens that it has used before."""
    runs = list(zip(*(tokens[i:] for i in range(span)), strict=False))
    return 1 - len(set(runs)) / len(runs) if runs else 0.0


def copied(ids: Ids, source: Ids, span: int) -> NDArray[np.bool_]:
    """Which tokens lie in a run of `span` or more that also occurs in `source`."""
    marked = np.zeros(len(ids), bool)
    if min(len(ids), len(source)) < span:
        return marked
    # Narrow the places where a run could start, by a hash of its first few tokens, then compare.
    runs = np.lib.stride_tricks.sliding_window_view
    ours, theirs, buckets = runs(ids, span), runs(source, span), 1 << 20

    def digest(windows: Ids) -> Ids:
        value = windows[:, 0]
        for column in (span // 3, 2 * span // 3, span - 1):
            value = value * 1009 + windows[:, column]
        return value & (buckets - 1)

    wanted = np.zeros(buckets, bool)
    wanted[digest(ours)] = True
    as_bytes = np.dtype((np.void, 4 * span))
    candidates = set(np.ascontiguousarray(theirs[wanted[digest(theirs)]]).view(as_bytes).ravel().tolist())
    for start, run in enumerate(ours):
        marked[start : start + span] |= run.tobytes() in candidates
    return marked


def span_for(model: Model) -> int:
    """A run of this many tokens is too long to recur by chance: a phrase, or half a line of verse."""
    if model.tokenizer.kind != "char":
        return 8
    return 7 if len(model.vocabulary) > 500 else 24
