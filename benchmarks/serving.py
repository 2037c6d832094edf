"""T9 to T11, a class of forty, and memory over time: all against a server on loopback."""

import contextlib
import subprocess
import sys
import tempfile
import time
from functools import partial

import numpy as np
import psutil
from playwright.sync_api import expect, sync_playwright

from benchmarks.crowd import crowd, starts
from benchmarks.plain import PlainModel, decode_plainly
from benchmarks.report import best_time, line, timed
from tests.browser import driver
from tests.server import Server
from textgen.data.named import built_in_text
from textgen.models.cells import BUILT_IN
from textgen.models.network import Network
from textgen.settings import Shape

EMPTY_APP = """
import signal, sys, time, gradio as gr
with gr.Blocks(analytics_enabled=False) as blocks:
    button, out = gr.Button(elem_id="go"), gr.HTML(elem_id="out")
    button.click(lambda: f"<b>{time.time()}</b>", None, out, show_progress="hidden")
blocks.launch(server_port=int(sys.argv[-1]), quiet=True, prevent_thread_lock=True)
print("http://127.0.0.1/#key=0", flush=True)
signal.signal(signal.SIGINT, signal.SIG_DFL)
time.sleep(600)
"""
# Milliseconds from a click until an element has new text, measured inside the browser.
CLICK = """([button, target]) => new Promise((done) => {
    const text = () => document.querySelector(target)?.textContent;
    const before = text(), started = performance.now();
    new MutationObserver((_, watcher) => {
        if (text() && text() !== before) watcher.disconnect(), done(performance.now() - started);
    }).observe(document.body, {childList: true, characterData: true, subtree: true});
    document.querySelector(button).click();
})"""


@contextlib.contextmanager
def chromium():
    with tempfile.TemporaryDirectory() as home, sync_playwright() as playwright:
        yield home, driver.launch(playwright)


def p95(values):
    return float(np.percentile(values, 95))


def clicks(page, button, target, before=lambda _: None):
    times = []
    for turn in range(42):
        before(turn)
        page.wait_for_timeout(150)
        times.append(page.evaluate(CLICK, [button, target]))
    return p95(times[2:])


def click_until(page, button, text):
    shown = f"document.body.textContent.includes({text!r})"
    return f"{timed(lambda: (page.click(button), page.wait_for_function(shown, polling=20))):.2f} s"


def start_race(page, seconds, text=None):
    driver.tab(page, "Train")
    if text:
        driver.upload(page, "Upload", driver.file("corpus.txt", text.encode()))
        expect(driver.view(page, "outlook")).to_contain_text("It begins", timeout=40_000)
    driver.enter(page, "setting.seconds", seconds)
    page.wait_for_timeout(1000)
    return timed(lambda: (page.click("#start"), page.wait_for_selector("#stop"), driver.points(page, 3)))


def t9(_):
    importing = best_time(lambda: subprocess.run([sys.executable, "-c", "import torch, gradio"], check=True))
    with chromium() as (home, browser):
        launches = []
        for _ in range(3):
            started = time.perf_counter()
            with Server(home) as server:
                crowd(server, 1, through="/generate")
                answering = time.perf_counter() - started
                driver.settled(driver.open_page(browser, server.url)).close()
                launches.append((time.perf_counter() - started, answering))
    drawn, answering = min(launches)
    measured = (
        f"{drawn / importing:.2f} times the imports ({drawn:.2f} against {importing:.2f} s; first "
        f"text over HTTP at {answering / importing:.2f} times)"
    )
    line("T9", "launch to a usable page in a cold browser", measured, 1.5, drawn <= 1.5 * importing)


def t10(_):
    with chromium() as (home, browser):
        with Server(home, [sys.executable, "-c", EMPTY_APP]) as server:
            page = browser.new_page()
            page.goto(server.url)
            page.wait_for_selector("#go")
            empty = clicks(page, "#go", "#out b")
            page.close()
        with Server(home) as server:
            page = driver.open_page(browser, server.url)
            first_text = clicks(
                page, "#go", '#generate [data-cell="lstm"] .text', lambda _: driver.settled(page)
            )
            driver.tab(page, "Perplexity")
            text = driver.box(page, "text")
            scores = clicks(
                page,
                "#score",
                "#perplexity .tokens",
                lambda n: text.fill(f"Shares rose {n} percent after the report."),
            )
            driver.tab(page, "Inside")
            inside = clicks(
                page,
                "#look",
                "#inside .tape",
                lambda n: (driver.settled(page), text.fill(f"Shares rose {n} percent after the report.")),
            )
            driver.tab(page, "Perplexity")
            for work, ours in (
                ("first generated text", first_text),
                ("a sentence's scores", scores),
                ("a sentence's first view on Inside", inside),
            ):
                line(
                    "T10",
                    work,
                    f"{ours / empty:.1f} times an empty event ({ours:.0f} against {empty:.0f} ms, "
                    "95th percentile)",
                    5,
                    ours <= 5 * empty,
                )
            text.fill("Shares rose after the report. " * 300)
            line(
                "time",
                "scoring and drawing 1,800 tokens on the page",
                click_until(page, "#score", "first 400"),
            )
            first_point = start_race(page, 30, built_in_text("python-source")[: 10**6])
            line("T10", "first plot point on a 1 MB corpus", f"{first_point:.2f} s", "1 s", first_point <= 1)
            page.wait_for_timeout(10_000)
            held = psutil.Process(server.process.pid).memory_info().rss / 1e9
            line("memory", "every shipped model and a default race", f"{held:.2f} GB", "1.5 GB", held < 1.5)
            line("time", "Stop, until the models are kept", click_until(page, "#stop", "Stopped after"))
            start_race(page, 30)
            line("time", "Ctrl-C during a race, until exit", f"{timed(server.stop):.2f} s")


def plain_seconds():
    """Plain decoding of 12,000 tokens, a third by each cell, worked out from a part of them."""
    shape = Shape(embedding=176, hidden=448, tie=True)
    networks = [PlainModel(Network(cell, 16_000, shape)) for cell in BUILT_IN.values()]
    return 4_000 / 200 * sum(best_time(partial(decode_plainly, network, 200)) for network in networks)


def t11(_):
    plain = plain_seconds()
    with chromium() as (home, browser), Server(home) as server:
        alone = {way: crowd(server, 40, through=way, together=False) for way in ("page", "/generate")}
        firsts, lasts, _ = zip(*alone["/generate"], strict=True)
        measured = f"first text {1000 * p95(firsts):.0f} ms, all {1000 * p95(lasts):.0f} ms"
        line("time", "/generate for one visitor", measured)

        def forty(work, target):
            for way, answers in alone.items():
                firsts, lasts, texts = zip(*crowd(server, 40, through=way), strict=True)
                first, last, same = p95(firsts), max(lasts), list(texts) == [each[2] for each in answers]
                measured = (
                    f"{plain / last:.1f} times sooner than plain ({last:.2f} against {plain:.1f} s); "
                    f"first text {first:.2f} s; texts as alone: {same}"
                )
                met = same and last <= plain / target and first <= plain / target / 3
                line("T11", f"{work}, {way}", measured, f"{target}, with first text in a third", met)

        forty("40 visitors at once", 8)
        host = driver.open_page(browser, server.host_url)
        start_race(host, 100)
        run = host.evaluate("textgen.tabs.train.value('run')")
        driver.choose(host, "mode", "Runs")
        driver.press(host, "Publish")
        host.wait_for_selector("text=Withdraw")
        host.close()
        forty("40 visitors while a job trains", 6)
        [(first, *_)] = crowd(server, 1, watched=run)
        work = "a click beside 40 viewers of a published run"
        line("load", work, f"first text {first:.2f} s", "1.5 s", first <= 1.5)


def load(_, seconds=30):
    """Forty presses of Start, all with the same request."""
    with tempfile.TemporaryDirectory() as home, Server(home) as server:
        one, forty = starts(server, 1, seconds), starts(server, 40, seconds)
    measured = f"{forty / one:.2f} times one ({forty:.1f} against {one:.1f} s)"
    line("load", "40 identical starts, until all have finished", measured, 2, forty <= 2 * one)


def soak(_, minutes=10):
    """Train, generate and score over and over, in a browser and over HTTP."""
    with chromium() as (home, browser), Server(home) as server:
        page = driver.open_page(browser, server.url)
        tools, samples, end = page.context.new_cdp_session(page), [], time.monotonic() + 60 * minutes
        while time.monotonic() < end:
            start_race(page, 8)
            crowd(server, 10)
            page.wait_for_selector("#again")
            page.click("#use")
            page.click("#go")
            driver.press(driver.settled(page), "Score this")
            page.wait_for_timeout(1000)
            tools.send("HeapProfiler.collectGarbage")
            samples.append(
                (
                    psutil.Process(server.process.pid).memory_info().rss,
                    tools.send("Runtime.getHeapUsage")["usedSize"],
                )
            )
    for name, values in zip(("server", "browser heap"), np.array(samples).T / 1e6, strict=True):
        quarters = [float(np.median(part)) for part in np.array_split(values, 4)]
        measured = f"{', '.join(f'{q:.0f}' for q in quarters)} MB by quarter, over {len(values)} races"
        line("soak", name, measured, "under 10% from second to last", quarters[3] < 1.1 * quarters[1])
