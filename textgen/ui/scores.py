"""Draw scores: the figures, the coloured tokens, the tables and the worked formula."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from textgen.data.tokenizer import visible
from textgen.data.vocabulary import UNK
from textgen.inference.scoring import Score, comparable, guesses, spelling
from textgen.messages import number
from textgen.models.checkpoint import Model
from textgen.service.results import ScoredLines
from textgen.ui import markup
from textgen.ui.markup import Html, cell_name, join, note, percent, tag, tint
from textgen.ui.terms import explained
from textgen.ui.words import Words

Scores = Sequence[tuple[Model, Score]]
SHOWN = 400  # tokens drawn on the page; the CSV has them all
_LINES_SHOWN = 200
_LEAST_LIKELY, _CONTEXT = 8, 5  # tokens
_DARKEST = 12.0  # nats


def figures(scores: Scores, t: Words) -> Html:
    """Perplexity leads, unless it would mislead: then bits per character do."""
    unknown = [token for _, score in scores for token in score.unknown_tokens[:50]]
    alike, cards = comparable([model for model, _ in scores]), []
    for model, score in scores:
        perplexity = explained("perplexity", t("perplexity"), t), number(score.perplexity)
        bits = explained("bits", t("bits per character"), t), f"{score.bits_per_char:.2f}"
        (label, value), (other, its_value) = (
            (perplexity, bits) if alike and not unknown else (bits, perplexity)
        )
        loss = explained("loss", t("loss"), t)
        parts = (
            tag("header", cell_name(model.cell), tag("small", label)),
            tag("strong", value),
            tag("small", other, f" {its_value} · ", loss, f" {score.loss:.3f}"),
        )
        cards.append(tag("div.card.figure", *parts, style=tint(model.cell), data_cell=model.cell))
    first = scores[0][1]
    remarks: list[object] = [
        t("Tokens: {tokens:,}. Unknown: {unknown:,}.", tokens=first.tokens, unknown=first.unknown)
    ]
    if not alike:
        remarks.append(
            t("These models have different vocabularies, so compare bits per character, not perplexity.")
        )
    elif unknown:
        remarks.append(t("Unknown tokens distort perplexity, so bits per character come first."))
        remarks.append(markup.unknown_note(unknown, t))
    else:
        remarks.append(
            t("Lower is less surprised. To compare with another model set, use bits per character.")
        )
    return join([tag("div.columns", *cards), note(*(join([each, " "]) for each in remarks))])


def opening(model: Model, score: Score) -> str:
    """The start of a scored file, as text."""
    unknown, ids = iter(score.unknown_tokens), score.ids[:SHOWN].tolist()
    return "".join(
        model.tokenizer.spaced(next(unknown) if i == UNK else model.vocabulary.spell(i) for i in ids)
    )


def _groups(scores: Scores) -> list[Scores]:
    """Models can share aligned rows if they split the text alike."""
    return [scores] if len({model.tokenizer for model, _ in scores}) == 1 else [[each] for each in scores]


def _charged(score: Score, first: int | None = None) -> NDArray[np.float64]:
    """Each token's loss, with the charge for spelling it out if it is unknown."""
    return score.losses[:first] + score.spelling_losses[:first]


def _token(token: str) -> Html:
    """A subword's leading space is marked, faintly."""
    shown = visible(token)[:40]
    return join([tag("s", "␣"), shown[1:]]) if shown.startswith("␣") else join([shown])


def coloured(scores: Scores, t: Words) -> Html:
    """One row per model, with each token in a column of its own, shaded by its loss."""
    blocks = []
    for group in _groups(scores):
        rows, columns = [_charged(score, SHOWN).tolist() for _, score in group], []
        for i, token in enumerate(spelling(*group[0], SHOWN)):
            shown, losses = _token(token), (row[i] for row in rows)
            copies = (tag("i", shown, style=_shade(loss), title=percent(math.exp(-loss))) for loss in losses)
            is_unknown = any(score.ids[i] == UNK for _, score in group)
            columns.append(tag("span.outlined" if is_unknown else "span", *copies))
        # The labels repeat down the margin, once for each line that the tokens may wrap to.
        label = tag("span", *(cell_name(model.cell) for model, _ in group))
        margin = tag("div.margin", tag("div", *[label] * (len(columns) // 3 + 1)), label)
        blocks.append(tag("div.aligned", margin, tag("div.tokens", *columns)))
    return tag("div.scrolls.shaded", *blocks)


def _shade(loss: float) -> str:
    return f"--shade:{min(1, loss / _DARKEST):.2f}"


def key(scores: Scores, t: Words) -> Html:
    steps = (
        tag("i", percent(chance), style=_shade(-math.log(chance))) for chance in (1, 0.1, 0.01, 1e-3, 1e-5)
    )
    return tag("p.note.shaded", t("Each token's probability:"), *steps, " ", _cut(scores, t))


def _cut(scores: Scores, t: Words) -> str:
    tokens = max(score.tokens for _, score in scores)
    return t("The first {shown} of {count:,} tokens are shown.", shown=SHOWN, count=tokens) * (tokens > SHOWN)


def _table(group: Scores, places: Sequence[int], t: Words, context: int = 0) -> Html:
    """The tokens at these places, with each model's probability and, early in the text, its own guesses."""
    tokens = spelling(*group[0], max(places) + 1)
    expected = [guesses(model, score.ids[:SHOWN]) for model, score in group]
    gap = " " * (group[0][0].tokenizer.kind in ("word", "whitespace"))
    rows = []
    for i in places:
        before = "".join(visible(token).replace("␣", " ") + gap for token in tokens[max(0, i - context) : i])
        row: list[object] = [i + 1, join([tag("small", before[-60:]), tag("code", _token(tokens[i]))])]
        for (_, score), guessed in zip(group, expected, strict=True):
            chance = "<unk> " * int(score.ids[i] == UNK) + percent(math.exp(-score.losses[i]))
            own = guessed[i] if i < SHOWN else []
            shown = (tag("small.guess", " ", tag("code", _token(g)), " " + percent(p)) for g, p in own)
            row.append(join([tag("b", chance), *shown]))
        rows.append(row)
    names = (join([cell_name(model.cell), " ", t("probability, and its own guesses")]) for model, _ in group)
    return markup.table(["#", t("Token"), *names], rows)


def least_likely(scores: Scores, t: Words) -> Html:
    """Of the whole text, however long."""
    tables = []
    for group in _groups(scores):
        losses = np.mean([_charged(score) for _, score in group], 0)
        tables.append(_table(group, np.argsort(-losses, kind="stable")[:_LEAST_LIKELY].tolist(), t, _CONTEXT))
    whole = t(
        "These are from the whole text. Guesses are given within its first {shown} tokens.", shown=SHOWN
    )
    return join([*tables, note(whole) if _cut(scores, t) else ""])


def every_token(scores: Scores, t: Words) -> Html:
    tables = (_table(group, range(min(SHOWN, group[0][1].tokens)), t) for group in _groups(scores))
    return join([*tables, note(_cut(scores, t))])


def formula(scores: Scores, t: Words) -> Html:
    lines = [tag("p", t("perplexity = exp( −(ln p₁ + ln p₂ + … + ln pₙ) / n ), over every token"))]
    for model, score in scores:
        terms = " + ".join(f"{loss:.2f}" for loss in score.losses[:6]) + " + …" * (score.tokens > 6)
        total = f"exp({score.loss * score.tokens:,.2f} / {score.tokens:,}) = exp({score.loss:.4f})"
        working = f" exp(({terms}) / {score.tokens:,}) = {total} = "
        lines.append(tag("p", cell_name(model.cell), working, tag("b", number(score.perplexity))))
    bits = t(
        "Bits per character: the same sum in bits, plus 8 for each byte of an unknown token, "
        "over the number of characters."
    )
    return tag("div.formula", *lines, note(bits))


def by_line(result: ScoredLines, t: Words) -> Html:
    """Lines differ in their unknown tokens, so bits per character come first."""
    rows = []
    for i, text in enumerate(result.lines[:_LINES_SHOWN]):
        scores = [each[i] for each in result.scores]
        both = (
            join([tag("b", f"{s.bits_per_char:.2f}"), tag("small", f" ({number(s.perplexity)})")])
            for s in scores
        )
        rows.append([i + 1, text[:120] + "…" * (len(text) > 120), *both, scores[0].unknown])
    header = ["#", t("Text"), *(cell_name(model.cell) for model in result.models), t("Unknown")]
    about = explained("bits", t("Bits per character, with perplexity in brackets."), t)
    count = len(result.lines)
    cut = t("The first {shown} of {count:,} lines are shown.", shown=_LINES_SHOWN, count=count)
    fresh = t("Each line is scored from a fresh start.")
    return join([note(about, " ", fresh, " ", cut * (count > _LINES_SHOWN)), markup.table(header, rows)])
