"""Read a prompt into a model, once."""

from dataclasses import dataclass

import numpy as np
import torch

from textgen.data.files import read_text
from textgen.data.tokenizer import END
from textgen.data.vocabulary import BOS, UNK
from textgen.inference.products import Array
from textgen.inference.scoring import ends_at_line_breaks, read_through
from textgen.inference.step import Stepper
from textgen.models.checkpoint import Model


@dataclass
class Prompt:
    tokens: list[str]
    unknown: list[str]
    state: Array
    features: Array  # what predicts the next token


def tokens_of(model: Model, typed: str) -> list[str]:
    text = read_text(typed, lines=False).text
    if ends_at_line_breaks(model):
        text = text.replace("\n", END)
    return model.tokenizer.split(model.tokenizer.prepare(text))


def feed(model: Model, stepper: Stepper, typed: str) -> Prompt:
    tokens = tokens_of(model, typed)
    ids = model.vocabulary.encode(tokens)
    unknown = list(dict.fromkeys(tokens[i] for i in np.flatnonzero(ids == UNK)))
    inputs, state = [BOS, *ids.tolist()], model.network.zero_state(1).numpy()
    if len(inputs) > 64:  # whole windows are faster than single steps
        for _, after in read_through(model.network, torch.tensor(inputs[:-1])):
            state = after.numpy().copy()
        inputs = inputs[-1:]
    for token in inputs:
        features = stepper.step([token], state)
    return Prompt(tokens, unknown, state, features)
