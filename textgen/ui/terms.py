"""The page's technical terms, each in one plain sentence, and the labels of the settings."""

from dataclasses import fields

from textgen.messages import Message
from textgen.settings import TRAINING_GROUPS, Sampling, Search
from textgen.ui.markup import Html, join, term
from textgen.ui.words import Words

# A term that is also a setting has the setting's name.
EXPLAINED = {
    "token": Message(
        "A token is the unit that a model reads and writes: a character, a word or a piece of one."
    ),
    "perplexity": Message(
        "Perplexity is how many equally likely tokens the model was, in effect, choosing between. "
        "Lower is better."
    ),
    "bits": Message(
        "Bits per character is the model's surprise divided by the text's length, so it compares models "
        "with different tokens. Lower is better."
    ),
    "loss": Message("The loss is the mean surprise at each true token, −ln p. Perplexity is e to its power."),
    "held-out": Message("Held-out text is kept out of training, to test the model on what it has not seen."),
    "parameters": Message(
        "Parameters are the numbers that training adjusts. Only the recurrent ones are in the cell itself."
    ),
    "baseline": Message(
        "An n-gram model only counts which token followed the last few. A network should get below its line."
    ),
    "corpus": Message("A corpus is the text that the models learn from."),
    "cells": Message("A cell is the part of a network that carries a memory from one token to the next."),
    "recipe": Message("A recipe is a named set of settings. “fast” fits them to the corpus and the time."),
    "like": Message("Keep an earlier run's automatic values, so that only what you change is different."),
    "prompt": Message("The prompt is the start of a text. Each model reads it and writes what comes next."),
    "beam": Message("Beam search looks for the likeliest continuations instead of drawing one by chance."),
    "acrostic": Message("Each line starts with the next of these characters, and the model writes the rest."),
    "rhyme": Message(
        "Two characters count as a rhyme if classical poets often ended paired lines with them."
    ),
    "temperature": Message(
        "At temperature 0 the model always takes its likeliest token; higher, it takes more chances."
    ),
    "top_k": Message("Draw only among this many of the likeliest tokens."),
    "top_p": Message(
        "Draw only among the likeliest tokens that together hold this share of the probability."
    ),
    "seed": Message("The seed fixes the random numbers, so that a result can be repeated."),
    "width": Message("How many unfinished continuations the search keeps at each step."),
    "tokens": Message("Whether the model reads characters, words or pieces of words."),
    "embedding": Message("How many numbers stand for each token."),
    "hidden": Message("How many numbers the cell's memory holds. For one cell only, type rnn=256,lstm=128."),
    "layers": Message("How many cells are stacked, each reading the one below."),
    "optimizer": Message("The rule that turns gradients into changes of the weights."),
    "rate": Message("The size of each change to the weights. Too small is slow; too large diverges."),
    "dropout": Message("The share of values zeroed at random in training, against learning by heart."),
    "window": Message("How many tokens back the gradient flows."),
    "clip": Message("A gradient larger than this is scaled down, so that one step cannot wreck the weights."),
    "batch": Message("How many windows of text each step learns from."),
    "epochs": Message("An epoch is one pass over all the training text."),
    "steps": Message("A step is one change to the weights."),
}
_GROUPS = (Search, Sampling, *TRAINING_GROUPS)
LABELS = {each.name: Message(each.metadata["help"]) for group in _GROUPS for each in fields(group)}
LABELS |= {"length": Message("Length in tokens"), "seconds": Message("Seconds"), "recipe": Message("Recipe")}
LABELS |= {"cells": Message("Cells"), "encoding": Message("Encoding"), "seed": Message("Seed")}


def explained(name: str, label: object, t: Words) -> Html:
    """`label`, with the explanation of the term `name` within reach."""
    return term(label, t(EXPLAINED[name])) if name in EXPLAINED else join([label])


def setting_label(name: str, t: Words) -> Html:
    return explained(name, t(LABELS[name]), t)


def with_labels(message: Message) -> Message:
    """A message about a setting calls it what the page does, not what the code does."""
    name = message.values.get("name")
    if isinstance(name, str) and name in LABELS:
        return Message(message.template, **message.values | {"name": LABELS[name]})
    return message
