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
