"""Words for the user, kept apart from their numbers so that the page can translate them."""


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
        super().__init__(str(self.message))


def number(value: float) -> str:
    """A perplexity or the like, with as many digits as are worth reading."""
    for below, style in ((9.995, ".2f"), (1000, ",.1f"), (1e7, ",.0f")):
        if value < below:
            return format(value, style)
    return f"{value:.1e}"
