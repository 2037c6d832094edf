"""T1 to T6: how good the default recipe gets in a given time."""

import math
import statistics

import torch

import textgen
from benchmarks.plain import epoch_time
from benchmarks.report import line, target
from textgen.models.hardware import cores
from textgen.settings import resolve
from textgen.training.plan import make_plan

CORPORA = ("text8", "python-source", "tang-poems")


def _race(name, work, corpus, budget, figure, goal, seeds, cells="lstm"):
    epoch = epoch_time(textgen.load_corpus(corpus))
    runs = [
        textgen.train(corpus, cells=cells, seconds=budget * epoch, seed=seed).results for seed in range(seeds)
    ]
    medians = {
        row["cell"]: statistics.median(run[i][figure] for run in runs) for i, row in enumerate(runs[0])
    }
    reached = ", ".join(f"{cell} {value:.4g}" for cell, value in medians.items())
    measured = f"{reached} in {budget} epoch-times ({budget * epoch:.1f} s, median of {seeds})"
    line(name, work, measured, goal, max(medians.values()) <= goal)


def t1(seeds):
    _race("T1", "Penn Treebank test perplexity", "ptb", 0.15, "test_perplexity", target(90, 122), seeds)


def t2(seeds):
    _race("T2", "Shakespeare held-out loss", "shakespeare", 2, "valid_loss", target(1.41, 1.46), seeds)


def t3(seeds):
    _race("T3", "T1 with AVX2 only", "ptb", 0.3, "test_perplexity", 111.6, seeds)


def t4(_):
    _race("T4", "Penn Treebank test perplexity", "ptb", 6, "test_perplexity", 68, 1)


def t5(seeds):
    _race("T5", "three cells on Shakespeare", "shakespeare", 1.5, "valid_loss", 1.6, seeds, "rnn,lstm,gru")


def _against_other_sizes(seconds, seeds):
    """The plan, against half and double its width and batch. Set CPU_CORES=1 for one core."""
    torch.set_num_threads(cores())
    for corpus in CORPORA:
        choices = {"cells": "lstm", "seconds": seconds}
        plan = make_plan(textgen.load_corpus(corpus), resolve(choices))
        shape, perplexities = plan.shapes["lstm"], {}
        for scale in (1, 0.5, 2):
            sizes = {"hidden": shape.hidden, "embedding": shape.embedding, "batch": plan.course.batch}
            sizes = {name: int(size * scale) for name, size in sizes.items()}
            runs = (textgen.train(corpus, seed=seed, **choices, **sizes).results[0] for seed in range(seeds))
            perplexities[scale] = math.exp(statistics.median(run["valid_loss"] for run in runs))
        ours, half, double = perplexities.values()
        behind = ours / min(half, double) - 1
        measured = f"{behind:+.1%} (perplexity {ours:.4g}; half {half:.4g}, double {double:.4g})"
        line("T6", f"{corpus}, {seconds} s, cores: {cores()}", measured, "3%", behind <= 0.03)


def t6_5(seeds):
    _against_other_sizes(5, seeds)


def t6_30(seeds):
    _against_other_sizes(30, seeds)


def t6_120(seeds):
    _against_other_sizes(120, seeds)
