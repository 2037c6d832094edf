"""Draw scores: the figures, the coloured tokens, the table and the worked formula."""

import csv
import io
import math
from collections.abc import Collection, Sequence

import numpy as np

from textgen.data.tokenizer import visible
from textgen.data.vocabulary import UNK
from textgen.inference.scoring import Score, comparable, guesses, spelling
from textgen.messages import number
from textgen.models.checkpoint import Model
from textgen.ui import markup
from textgen.ui.markup import Html, cell_name, note, percent, tag
from textgen.ui.words import Words

Scores = Sequence[tuple[Model, Score]]
SHOWN = 400  # tokens drawn on the page; the CSV has them all
_DARKEST = 12.0  # nats


def figures(scores: Scores, t: Words) -> Html:
    cards = []
    for model, score in scores:
        detail = t(
            "loss {loss:.3f} nats · {bits:.2f} bits per character", loss=score.loss, bits=score.bits_per_char
        )
        head = tag("header", cell_name(model.cell), tag("small", t("perplexity")))
        cards.append(
            tag(
                f"div.figure.{model.cell}",
                head,
                tag("strong", number(score.perplexity)),
                tag("small", detail),
            )
        )
    first = scores[0][1]
    remarks: list[str] = [
        t("Tokens: {tokens:,}. Unknown: {unknown:,}.", tokens=first.tokens, unknown=first.unknown),
        " ",
    ]
    if not comparable([model for model, _ in scores]):
        remarks.append(
            tag(
                "b",
                t("These models have different vocabularies, so compare bits per character, not perplexity."),
            )
        )
    elif first.unknown:
        remarks += [
            markup.unknown_note(first.unknown_tokens, t),
            " ",
            tag("b", t("Unknown tokens distort perplexity. To compare texts, use bits per character.")),
        ]
    else:
        remarks.append(
            t("Lower is less surprised. To compare with another model set, use bits per character.")
        )
    return markup.join([tag("div.thirds", *cards), tag("p.note", *remarks)])


def groups(scores: Scores) -> list[Scores]:
    """Models can share aligned rows if they split the text alike."""
    return [scores] if len({model.tokenizer for model, _ in scores}) == 1 else [[each] for each in scores]


def aligned(
    cells: Sequence[str],
    tokens: Sequence[str],
    shades: Sequence[Sequence[float]],
    tips: Sequence[Sequence[str]],
    outlined: Collection[int],
    fills: str = "",
) -> Html:
    """One row per cell, with each token in a column of its own. Shades run from 0 to 1.

    If `fills` names a box, a click on a token puts its number there.
    """
    columns = []
    for i, token in enumerate(tokens):
        rows = zip(shades, tips, strict=True)
        copies = (tag("i", visible(token)[:40], style=f"--shade:{s[i]:.2f}", title=tip[i]) for s, tip in rows)
        click = {"data_fill": fills, "data_text": i + 1} if fills else {}
        columns.append(tag("span.outlined" if i in outlined else "span", *copies, **click))
    # The labels repeat down the margin, once for each line that the tokens may wrap to.
    labels = tag("div.margin", *[tag("span", *map(cell_name, cells))] * (len(tokens) // 4 + 1))
    return tag("div.aligned.sway" if fills else "div.aligned.surprise", labels, tag("div.tokens", *columns))


def coloured(scores: Scores, t: Words) -> Html:
    blocks = []
    for group in groups(scores):
        losses = [score.losses[:SHOWN].tolist() for _, score in group]
        shades = [[min(1, loss / _DARKEST) for loss in row] for row in losses]
        tips = [[f"p = {percent(math.exp(-loss))}" for loss in row] for row in losses]
        cells, unknown = [model.cell for model, _ in group], np.flatnonzero(group[0][1].ids[:SHOWN] == UNK)
        blocks.append(aligned(cells, spelling(*group[0], SHOWN), shades, tips, set(unknown.tolist())))
    scale = (
        tag("i", label, style=f"--shade:{-math.log(p) / _DARKEST:.2f}")
        for p, label in ((1, "100%"), (0.1, "10%"), (0.01, "1%"), (1e-3, "0.1%"), (1e-5, "0.001%"))
    )
    cut = t(" The first {count} tokens are shown.", count=SHOWN) if scores[0][1].tokens > SHOWN else ""
    return markup.join(
        [*blocks, tag("p.note.surprise", t("The probability that the model gave each token:"), *scale, cut)]
    )


def details(scores: Scores, t: Words) -> tuple[Html, Html]:
    """The least likely tokens, and the table of all of them, each with the models' own guesses."""
    surprises, tables = [], []
    for group in groups(scores):
        tokens = spelling(*group[0], SHOWN)
        expected = [guesses(model, score.ids[:SHOWN]) for model, score in group]
        rows = []
        for i, token in enumerate(tokens):
            row: list[object] = [i + 1, tag("code", visible(token)[:40])]
            for (_, score), guessed in zip(group, expected, strict=True):
                chance = "<unk> " * int(score.ids[i] == UNK) + percent(math.exp(-score.losses[i]))
                own = (tag("small.guess", tag("code", visible(g)), " " + percent(p)) for g, p in guessed[i])
                row.append(markup.join([tag("b", chance), *(markup.join([" ", each]) for each in own)]))
            rows.append(row)
        header = [
            "#",
            t("Token"),
            *(markup.join([cell_name(m.cell), " ", t("probability, and its own guesses")]) for m, _ in group),
        ]
        # An unknown token is more suspect than any known one, however likely <unk> was.
        mean = np.mean([score.losses[:SHOWN] + 100 * (score.ids[:SHOWN] == UNK) for _, score in group], 0)
        surprises.append(markup.table(header, (rows[i] for i in np.argsort(-mean)[:5])))
        tables.append(markup.table(header, rows))
    return markup.join(surprises), markup.join(tables)


def formula(scores: Scores, t: Words) -> Html:
    lines = [tag("p", t("perplexity = exp( −(ln p₁ + ln p₂ + … + ln pₙ) / n ), over every token"))]
    for model, score in scores:
        terms = " + ".join(f"{loss:.2f}" for loss in score.losses[:6]) + " + …" * (score.tokens > 6)
        total = f"exp({score.loss * score.tokens:,.2f} / {score.tokens:,}) = exp({score.loss:.4f})"
        lines.append(
            tag(
                "p",
                cell_name(model.cell),
                f" exp(({terms}) / {score.tokens:,}) = {total} = ",
                tag("b", number(score.perplexity)),
            )
        )
    bits = note(
        t(
            "Bits per character: the same sum in bits, plus 8 for each byte of an unknown token, "
            "over the number of characters."
        )
    )
    return tag("div.formula", *lines, bits)


def as_csv(scores: Scores) -> str:
    out = io.StringIO()
    writer = csv.writer(out)
    writer.writerow(["model", "position", "token", "unknown", "probability", "loss"])
    for model, score in scores:
        tokens = (_as_text(visible(token)) for token in spelling(model, score))
        rows = zip(tokens, (score.ids == UNK).tolist(), score.losses.tolist(), strict=True)
        writer.writerows(
            (model.cell, i, token, int(unknown), f"{math.exp(-loss):.6g}", f"{loss:.5f}")
            for i, (token, unknown, loss) in enumerate(rows, 1)
        )
    return "\ufeff" + out.getvalue()  # the mark tells Excel that this is UTF-8


def _as_text(token: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return "'" + token if token[0] in "=+-@\t\r" else token
