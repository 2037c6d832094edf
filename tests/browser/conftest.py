import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.browser.driver import find_chromium, launch, open_page
from tests.server import Server

expect.set_options(timeout=40_000)


@pytest.fixture(scope="package")
def browser():
    if not find_chromium():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("the browser tests need Chromium on PATH")
    with sync_playwright() as playwright:
        yield launch(playwright)


@pytest.fixture(scope="package")
def server(browser, tmp_path_factory):
    with Server(tmp_path_factory.mktemp("home")) as running:
        yield running
    shutil.rmtree(running.home)


@pytest.fixture
def visit(browser, server):
    """Opens the page as a new visitor. No page may raise an error or ask anything of another host."""
    faults = []
    yield lambda url=server.url, **more: open_page(browser, url, faults, **more)
    for context in browser.contexts:
        context.close()
    assert not faults
