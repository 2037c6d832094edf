"""The texts that the live questions open on. They were written for the lab, so no model has seen them."""

MIXED = "The market rose, but Hewlett-Packard didn't. 今天山中下雨。"
_NEWS = """\
Shares in the company fell on Monday after it warned that sales in Europe would be weaker than expected. \
The firm, which has about 4,000 workers, said it would close two plants next year.
Heavy rain forced thousands of people from their homes in the south of the country on Friday, and \
officials said that roads to several towns could stay closed until the end of the week.
The home team won its third straight game on Sunday night, scoring twice in the last ten minutes to \
move within two points of the league leaders."""
_VERSE = [
    "秋风吹客梦，明月照江楼。故人千里外，落叶一溪流。",
    "山寺钟声远，松门鸟影稀。不知云起处，独自采芝归。",
    "雨过春池绿，花开野径香。闲来无一事，高卧看斜阳。",
    "渡口孤帆尽，天涯旅雁深。年年芳草色，空负故园心。",
]
_PLAY = """\
KING:
What news from France? Speak plainly, gentle lord,
For I have watch'd the night and fear the day.

MESSENGER:
My liege, your brother is already come,
And brings with him ten thousand weary men."""
EXAMPLES = {
    "ag-news": {"sentence": "Oil prices fell on Tuesday, but shares in London rose.", "passage": _NEWS},
    "quatrains": {"sentence": "秋风吹客梦，明月照江楼。", "passage": "\n".join(_VERSE)},
    "tang-poems": {
        "sentence": "秋风吹客梦，明月照江楼。",
        "passage": "".join(_VERSE).replace("。", "。\n").strip(),
    },
    "shakespeare": {"sentence": "My lord, the queen is come.", "passage": _PLAY},
}


def example(kind: str, models: str) -> str:
    """The text of this kind for a shipped set, or else nothing."""
    return MIXED if kind == "mixed" else EXAMPLES.get(models, {}).get(kind, "")
