"""The page's strings. The English text is the key; each other language has a folder in `static/`."""

import json
from pathlib import Path

from textgen.messages import Message

STATIC = Path(__file__).parent / "static"


class Words:
    """`t("Step {step:,}", step=3)` gives the text in this page's language."""

    def __init__(self, language: str) -> None:
        self.language = language
        self.table: dict[str, str] = {}
        for part in sorted((STATIC / language).glob("*.json")):
            self.table |= json.loads(part.read_bytes())

    def label(self, label: str | Message) -> str:
        """A message in this language. A plain string is data, and stays as it is."""
        return self(label) if isinstance(label, Message) else label

    def __call__(self, text: str | Message, /, **values: object) -> str:
        if isinstance(text, Message):
            return self(text.template, **text.values)
        filled = {
            name: self(value) if isinstance(value, Message) else value for name, value in values.items()
        }
        template = self.table.get(text, text)
        for name, value in values.items():  # Chinese has a space round a foreign word, but not round its own
            if isinstance(value, Message) and self.language == "zh":
                template = template.replace(f"{{{name}}} ", f"{{{name}}}")
        return template.format(**filled)
