"""Words for the user, kept apart from their numbers so that the page can translate them."""

from collections.abc import Mapping, Sequence

# Text from a file or a model must not be able to move a terminal's cursor or retitle it.
_CONTROLS = {code: f"\\x{code:02x}" for code in [*range(9), *range(11, 32), *range(127, 160)]}


class Message:
    """An English template and the values that fill it."""

    def __init__(self, template: str, /, **values: object) -> None:
        self.template, self.values = template, values

    def __str__(self) -> str:
        return self.template.format(**self.values)


class TextgenError(Exception):
    """Bad input or a refused request. The message names the cause and the remedy."""

    def __init__(self, template: str, /, **values: object) -> None:
        self.message = Message(template, **values)
        super().__init__(harmless(str(self.message)))


def number(value: float) -> str:
    """A perplexity or the like, with as many digits as are worth reading."""
    for below, style in ((9.995, ".2f"), (1000, ",.1f"), (1e7, ",.0f")):
        if value < below:
            return format(value, style)
    return f"{value:.1e}"


def harmless(text: str) -> str:
    return text.translate(_CONTROLS)


def as_table(rows: Sequence[Mapping[str, object]], columns: Sequence[str] = ()) -> str:
    def shown(value: object) -> str:
        if isinstance(value, float):
            return f"{value:.4g}" if abs(value) < 1000 or abs(value) > 1e9 else f"{value:,.0f}"
        return "-" if value is None else f"{value:,}" if isinstance(value, int) else harmless(str(value))

    columns = columns or list(rows[0])
    cells = [list(map(shown, columns)), *([shown(row[column]) for column in columns] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in cells)
