"""What each fast path gains by itself: the time without it, over the time with all of them."""

from dataclasses import replace
from unittest.mock import patch

import textgen
from benchmarks.report import in_turns, line
from textgen.fast import arithmetic, loss, network, step
from textgen.inference import step as steps
from textgen.models import hardware
from textgen.settings import resolve
from textgen.training import learner
from textgen.training import step as plain_step
from textgen.training.plan import make_plan
from textgen.training.race import Race

STEPS = 8
SIZES = {"hidden": 256, "embedding": 128, "batch": 64, "window": 24}


def _training(corpus, cell, without=lambda race: None, **choices):
    """A function that takes some steps of one cell."""
    plan = make_plan(corpus, resolve(choices if "recipe" in choices else SIZES | choices))
    race = Race(corpus, replace(plan, shapes={cell: plan.shapes[cell]}))
    without(one := race.learners[cell])
    batches, one.optimizer.steps = race.batches(0), 50
    some = [next(batches) for _ in range(STEPS)]
    return lambda: one.learn(some, [0.1] * STEPS)


def _patched(work, *what):
    def call():
        with patch.object(*what):
            work()

    return call


def _unfused(one):
    one.fast = replace(one.fast, fast=replace(one.fast.fast, fused=False))


def _plain_adam(one):
    one.optimizer.adam = learner.adam_update


def _dense_rows(one):
    one.fast.sampled.sparse = False


def _whole_logits(features, weight, bias, targets, _):
    logits = features @ weight.to(features.dtype).T + bias.to(features.dtype)
    return plain_step.F.cross_entropy(logits, targets), None


def paths(_):
    hardware.prepare_thread(1)
    letters, words = textgen.load_corpus("shakespeare"), textgen.load_corpus("ag-news")
    [model] = textgen.load("ag-news/lstm")
    text = textgen.generate(model, length=10_000, seed=0)[0].text

    def gain(name, without, with_all):
        slow, fast = in_turns(without, with_all)
        line("paths", name, f"{slow / fast:.2f} times", 1.1, slow >= 1.1 * fast)

    for cell in ("rnn", "lstm", "gru"):
        gain(f"whole-window {cell}", _training(letters, cell, _unfused), _training(letters, cell))
    usual = _training(words, "lstm")
    gain("bf16", _training(words, "lstm", precision="fp32"), usual)
    gain("the sampled softmax", whole := _training(words, "lstm", negatives=0), usual)
    gain("updates of the used rows only", _training(words, "lstm", _dense_rows), usual)
    gain("the loss in chunks", _patched(whole, loss, "cross_entropy", _whole_logits), whole)
    adam = {"recipe": "sentences", "batch": 8}
    gain("fused Adam", _training(words, "lstm", _plain_adam, **adam), _training(words, "lstm", **adam))

    def score():
        textgen.perplexity(model, text)

    def write():
        textgen.generate(model, length=500)

    gain("oneDNN's products, in scoring", _patched(score, arithmetic, "_has_onednn", lambda: False), score)
    gain("stretches side by side", _patched(score, network, "FEWEST_ROWS", 10**9), score)
    exact_write = _patched(write, step.FastSteps, "for_temperature", lambda self, _: self.exact)
    gain("the ONNX step", _patched(write, steps, "fast_steps", lambda *_: None), exact_write)
    gain("8-bit weights", exact_write, write)
