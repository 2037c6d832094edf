"""Why ids? An id only says which row to read. The meaning is in the rows."""

import copy

import numpy as np
import torch

from textgen.data.tokenizer import visible
from textgen.inference.embedding import FIRST, neighbours
from textgen.lab import writing
from textgen.lab.question import Asked, Chart, Evidence, Label, Part, Question, Series, TokenMap
from textgen.messages import Message, TextgenError, number
from textgen.models.network import Network

MOST_TOKENS, NEAREST = 12, 3  # the rows of the table, and the neighbours in each
WAYS = (Message("As trained"), Message("Rows moved"), Message("Rows left"))


def nearest(asked: Asked) -> Evidence:
    model, ids = asked.lead, writing.read(asked)
    if not (known := [i for i in dict.fromkeys(ids.tolist()) if i >= FIRST]):
        raise TextgenError("These models know none of this text's tokens. Try another text, or other models.")

    def shown(i: int) -> str:
        token = model.vocabulary.tokens[i]
        return visible(token.removeprefix(" ") or token)

    near = {i: neighbours(model, i, NEAREST) for i in known[:MOST_TOKENS]}
    rows: list[list[Label]] = [
        [shown(i), str(i), " · ".join(shown(each.id) for each in others)] for i, others in near.items()
    ]
    caption = []
    if pairs := [(i, others[0]) for i, others in near.items() if others]:
        i, closest = max(pairs, key=lambda pair: pair[1].cosine)
        pair = Message(
            "In the {cell}, the closest of these pairs is “{token}” (id {id}) and “{other}” "
            "(id {other_id}), with a cosine of {cosine:.2f}. Your text's tokens are marked on the map "
            "of the commonest.",
            cell=model.cell.upper(), token=shown(i), id=i, other=shown(closest.id), other_id=closest.id,
            cosine=closest.cosine,
        )  # fmt: skip
        caption.append(pair)
    if len(known) > MOST_TOKENS:
        caption.append(Message("The table has the first {count} different tokens.", count=MOST_TOKENS))
    header: list[Label] = [Message("Token"), Message("Id"), Message("Nearest rows")]
    return Evidence(TokenMap(model, known), header, rows, caption, [model])


def with_rows_moved(network: Network, new_id: np.ndarray) -> Network:
    moved = copy.deepcopy(network)
    for name, weight in moved.named_parameters():
        if name.startswith(("embedding", "output")):  # these have a row for each token
            weight[torch.from_numpy(new_id)] = weight.clone()
    return moved


def renumbering(asked: Asked) -> Evidence:
    ids, new_id = writing.read(asked), np.arange(len(asked.lead.vocabulary))
    np.random.default_rng(0).shuffle(new_id[FIRST:])
    renumbered = new_id[ids].astype(np.int32)
    scores: dict[str, list[float]] = {}
    for model in asked.models:
        asked.tick(len(scores) / len(asked.models))
        scores[model.cell] = [
            writing.perplexity(model.network, ids),
            writing.perplexity(with_rows_moved(model.network, new_id), renumbered),
            writing.perplexity(model.network, renumbered),
        ]
    rows: list[list[Label]] = [[way, *(number(s[i]) for s in scores.values())] for i, way in enumerate(WAYS)]
    before, moved, left = scores[asked.lead.cell]
    caption = Message(
        "Renumbering the tokens changes the {cell}'s perplexity by {change:.2%} if each keeps its row, and "
        "multiplies it by {factor} if the rows stay where they were.",
        cell=asked.lead.cell.upper(), change=abs(moved / before - 1), factor=number(left / before),
    )  # fmt: skip
    series = [Series(cell.upper(), cell, WAYS, values, "bars") for cell, values in scores.items()]
    chart = Chart("", Message("Perplexity"), series, log="y")
    header: list[Label] = ["", *map(str.upper, scores)]
    return Evidence(chart, header, rows, [caption, *writing.unknown_warning(ids)], list(asked.models))


PARTS = {
    "neighbours": Part(
        Message("Neighbours"),
        Message(
            "A token's id picks one row of the embedding. Two rows are near if they point the same way: "
            "their cosine is then close to 1. "
            "The map lays the commonest tokens flat, so that near ones stay near."
        ),
        nearest,
        "sentence",
    ),
    "renumbering": Part(
        Message("Renumbering"),
        Message(
            "Every token but the four markers gets a new id at random, with seed 0. Your text is scored with "
            "the rows of the embedding and the output layer moved to their new ids, and again with the rows "
            "left where they were."
        ),
        renumbering,
        "sentence",
    ),
}
QUESTION = Question(
    2, Message("Why are tokens turned into numbers, and do the numbers mean anything?"), PARTS
)
