import time


def line(name, work, measured, target=None, met=None):
    verdict = "" if target is None else f" | target {target} | {'met' if met else 'MISSED'}"
    print(f"{name:<6} {work}: {measured}{verdict}", flush=True)


def timed(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def best_time(work, repeats=3):
    """The least of a few timings: whatever else the machine does can only add to one."""
    return min(timed(work) for _ in range(repeats))


def in_turns(*works, repeats=5):
    """The best time of each, taken in turns so that all meet the same machine. Idle threads settle first."""
    return [
        min(times)
        for times in zip(
            *([time.sleep(0.1) or timed(work) for work in works] for _ in range(repeats)), strict=True
        )
    ]


def target(new, old):
    """The first for a processor with bf16; the second for one without, or under the AVX2 switches."""
    import torch

    from textgen.fast.arithmetic import fastest_dtype

    return new if fastest_dtype(torch.device("cpu")) == torch.bfloat16 else old
