"""What one browser may ask for. docs/hosting.md states the same numbers."""

from textgen.messages import Message, TextgenError

UPLOAD_MB = 50
TEXT_CHARACTERS = 2_000_000  # pasted, to train on or to score
PROMPT_CHARACTERS = 10_000
GENERATED_TOKENS = 2_000
BEAM_WIDTH = 50
BEAM_TOKENS = 200
BEAM_PROMPTS = 200
BEAM_WORK = 50_000  # prompts x width x length
SCORED_CHARACTERS = 5_000_000  # in a file
QUICK_WORK = 7e9  # multiply-adds; a larger request waits in the queue for long jobs
LONG_JOBS = 50
WAITING_RUNS = 60
RUN_GB = 4  # estimated memory of a visitor's run
IMPORT_MB = 200  # a set of imported models, once loaded
LOADED_MB = 400  # users' models kept in memory, over all browsers
DISK_MB = 5_000  # visitors' runs and uploads
ALONE_SECONDS, CROWDED_SECONDS = 600, 20


def visitor_seconds(waiting: int) -> float:
    """How long a visitor's run may last while so many others wait."""
    return max(CROWDED_SECONDS, ALONE_SECONDS / (1 + waiting) ** 2)


def check(name: Message, value: float, limit: float) -> None:
    if value > limit:
        raise TextgenError(
            "{name} is {value:,.0f}; this server allows {limit:,}. Use less, or use the command line.",
            name=name, value=value, limit=limit,
        )  # fmt: skip
