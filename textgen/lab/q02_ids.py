"""Why ids? An id only says which row to read: renumber the ids with their rows, and then without."""

import copy

import numpy as np
import torch

from textgen.data.tokenizer import visible
from textgen.data.vocabulary import MARKERS
from textgen.lab import writing
from textgen.lab.question import Asked, Evidence, Grid, Label, Question
from textgen.messages import Message, number
from textgen.models.network import Network

ROWS, COLUMNS = 12, 32  # of the embedding, in the picture


def with_rows_moved(network: Network, new_id: np.ndarray) -> Network:
    moved = copy.deepcopy(network)
    for name, weight in moved.named_parameters():
        if name.startswith(("embedding", "output")):  # these have a row for each token
            weight[torch.from_numpy(new_id)] = weight.clone()
    return moved


def show(asked: Asked) -> Evidence:
    models, tokens, ids = writing.read(asked)
    new_id = np.arange(len(models[0].vocabulary))
    np.random.default_rng(0).shuffle(new_id[len(MARKERS) :])
    networks, renumbered = [model.network for model in models], new_id[ids].astype(np.int32)
    before = [writing.perplexity(each, ids, skip=0) for each in networks]
    moved = [writing.perplexity(with_rows_moved(each, new_id), renumbered, skip=0) for each in networks]
    left = [writing.perplexity(each, renumbered, skip=0) for each in networks]
    rows: list[list[Label]] = [
        [Message("As trained"), *map(number, before)],
        [Message("New ids, rows moved with them"), *map(number, moved)],
        [Message("New ids, rows left in place"), *map(number, left)],
    ]
    picture = Grid(
        Message("The first {count} numbers of each row, in the LSTM", count=COLUMNS),
        [],
        [f"{visible(token)[:16]} → {i}" for token, i in zip(tokens[:ROWS], ids.tolist(), strict=False)],
        networks[1].embedding.weight[ids[:ROWS].tolist(), :COLUMNS].tolist(),
    )
    caption = Message(
        "Renumbering the tokens changes the LSTM's perplexity by {change:.2%} if each keeps its row, and "
        "multiplies it by {factor} if the rows stay where they were.",
        change=abs(moved[1] / before[1] - 1), factor=number(left[1] / before[1]),
    )  # fmt: skip
    header: list[Label] = [Message("Perplexity"), *(model.cell.upper() for model in models)]
    return Evidence(picture, header, rows, [caption, *writing.unknown_warning(ids)], models)


QUESTION = Question(
    2,
    Message("Why are tokens turned into numbers, and do the numbers mean anything?"),
    Message(
        "Every token but the four markers gets a new id at random. Your text is scored with the rows of "
        "the embedding and the output layer moved to their new ids, and again with the rows left alone."
    ),
    show,
    example=writing.SENTENCE,
)
