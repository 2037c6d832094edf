"""The lab's ten questions, one file each: an experiment, and the evidence drawn from it."""

from textgen.lab import (
    q01_tokens,
    q02_ids,
    q03_shuffling,
    q04_fluency,
    q05_lower,
    q06_memory,
    q07_comparing,
    q08_gates,
    q09_devices,
    q10_improving,
)
from textgen.lab.question import Question
from textgen.messages import TextgenError

_MODULES = (
    q01_tokens, q02_ids, q03_shuffling, q04_fluency, q05_lower,
    q06_memory, q07_comparing, q08_gates, q09_devices, q10_improving,
)  # fmt: skip
QUESTIONS: dict[int, Question] = {module.QUESTION.number: module.QUESTION for module in _MODULES}


def question(number: object) -> Question:
    for each in QUESTIONS.values():
        if str(each.number) == str(number):
            return each
    raise TextgenError("There is no question {number!r:.20}. Choose one from 1 to 10.", number=number)
