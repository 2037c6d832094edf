"""T1 to T6: how soon the default recipe reaches a given quality. Each is given its target's time."""

import math
import statistics

import textgen
from benchmarks.plain import epoch_time, train_plainly
from benchmarks.report import line


def _race(name, work, corpus, budget, figure, target, seeds, cells="lstm"):
    epoch = epoch_time(textgen.load_corpus(corpus))
    runs = [
        textgen.train(corpus, cells=cells, seconds=budget * epoch, seed=seed).results for seed in range(seeds)
    ]
    medians = {
        row["cell"]: statistics.median(run[i][figure] for run in runs) for i, row in enumerate(runs[0])
    }
    reached = ", ".join(f"{cell} {value:.4g}" for cell, value in medians.items())
    measured = f"{reached} in {budget} epoch-times ({budget * epoch:.1f} s, median of {seeds})"
    line(name, work, measured, target, max(medians.values()) <= target)


def t1(seeds):
    _race("T1", "Penn Treebank test perplexity", "ptb", 0.15, "test_perplexity", 111.6, seeds)


def t2(seeds):
    _race("T2", "Shakespeare held-out loss", "shakespeare", 2, "valid_loss", 1.4697, seeds)


def t3(seeds):
    _race("T3", "T1 with AVX2 only", "ptb", 0.3, "test_perplexity", 111.6, seeds)


def t4(_):
    _race("T4", "Penn Treebank test perplexity", "ptb", 6, "test_perplexity", 82.7, 1)


def t5(seeds):
    _race("T5", "three cells on Shakespeare", "shakespeare", 1.5, "valid_loss", 1.6, seeds, "rnn,lstm,gru")


def t6(seeds):
    for corpus in ("text8", "python-docs"):
        loss, seconds = train_plainly(textgen.load_corpus(corpus), epochs=3)
        runs = (textgen.train(corpus, cells="lstm", seconds=seconds / 20, seed=seed) for seed in range(seeds))
        ours = statistics.median(run.results[0]["valid_loss"] for run in runs)
        measured = (
            f"loss {ours:.3f} (perplexity {math.exp(ours):.4g}) in {seconds / 20:.1f} s, median of {seeds}"
        )
        line("T6", f"{corpus} in a twentieth of 3 plain epochs", measured, f"{loss:.3f}", ours <= loss)
