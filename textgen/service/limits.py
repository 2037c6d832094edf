"""What one browser may ask for. docs/hosting.md states the same numbers."""

from textgen.messages import Message, TextgenError

UPLOAD_MB = 50
CORPUS_MB = 100  # of text in an upload, once it is read: a file may be compressed
TEXT_CHARACTERS = 2_000_000  # pasted, to train on or to score
PROMPT_CHARACTERS = 10_000
GENERATED_TOKENS = 2_000
BEAM_WIDTH = 50
BEAM_TOKENS = 200
BEAM_PROMPTS = 200
BEAM_WORK = 50_000  # prompts x width x length
SCORED_CHARACTERS = 5_000_000  # in a file. Reading stops at four bytes for each
SCORED_LINES = 20_000  # scored one by one
NAME_CHARACTERS = 120
MODELS_AT_ONCE = 12
QUICK_WORK = 7e9  # multiply-adds; a larger request takes turns with the long jobs
LONG_JOBS, LONG_JOBS_EACH = 50, 2
WAITING_RUNS, RUNS_EACH = 120, 6
RUN_GB = 4  # estimated memory of a visitor's run
IMPORT_MB = 200  # a set of imported models, once loaded
LOADED_MB = 400  # users' models kept in memory, over all browsers
RESULTS_MB, RESULTS_EACH = 300, 40  # scores and texts kept in memory
DISK_MB, DISK_MB_EACH = 5_000, 1_000  # visitors' runs and uploads
ALONE_SECONDS, CROWDED_SECONDS = 600, 30  # so the default run always finishes


def visitor_seconds(waiting: int) -> float:
    """How long a visitor's turn may last while so many others wait."""
    return max(CROWDED_SECONDS, ALONE_SECONDS / (1 + waiting) ** 2)


def check(name: Message, value: float, limit: float) -> None:
    if value > limit:
        raise TextgenError(
            "{name} is {value:,.0f}; this server allows {limit:,}. Use less, or use the command line.",
            name=name, value=value, limit=limit,
        )  # fmt: skip
