import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.browser.driver import find_chromium, launch, open_page, ready
from tests.server import Server

expect.set_options(timeout=40_000)


@pytest.fixture(scope="package")
def browser():
    if not find_chromium():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("the browser tests need Chromium on PATH")
    with sync_playwright() as playwright:
        yield launch(playwright, "--disable-gpu")  # an emulated GPU only costs time


@pytest.fixture(scope="package")
def server(browser, tmp_path_factory):
    with Server(tmp_path_factory.mktemp("home")) as running:
        yield running
    shutil.rmtree(running.home)


@pytest.fixture(scope="package")
def usual(browser, server):
    """One browser tab that the tests pass on, as it has Gradio's and plotly's scripts compiled already."""
    faults = []
    _forget(page := open_page(browser, server.url, faults), server)
    return page, faults


@pytest.fixture
def visit(browser, server, usual):
    """Opens the page as a new visitor. No page may raise an error or ask anything of another host."""
    page, faults = usual
    unused = [page]

    def visit(url=server.url, **options):
        if options or not unused or not url.startswith(server.url):
            return open_page(browser, url, faults, **options)
        unused.pop().goto(url)
        return ready(page)

    yield visit
    for context in set(browser.contexts) - {page.context}:
        context.close()
    if not unused:
        _forget(page, server)
    found, faults[:] = faults[:], []
    assert not found


def _forget(page, server):
    for other in set(page.context.pages) - {page}:
        other.close()
    page.context.set_offline(False)
    page.emulate_media(color_scheme="light")
    page.unroute_all()
    page.goto(server.url + "download/no/file")  # the same origin, where no script runs
    page.evaluate("localStorage.clear(), sessionStorage.clear()")
