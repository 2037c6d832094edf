"""Drive the page in Chromium, for tests and benchmarks."""

import shutil


def find_chromium():
    return next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)


def launch(playwright, *flags):
    quiet = [
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--disable-quic",
    ]
    return playwright.chromium.launch(executable_path=find_chromium(), args=[*quiet, *flags])


def open_page(browser, url, faults=None, locale="en-GB"):
    page = browser.new_context(viewport={"width": 1366, "height": 650}, locale=locale).new_page()
    page.set_default_timeout(40_000)
    if faults is not None:
        ours = ("http://127.0.0.1", "blob:", "data:")
        page.on("request", lambda request: request.url.startswith(ours) or faults.append(request.url))
        page.on("pageerror", faults.append)
    page.goto(url)
    return ready(page)


def ready(page):
    page.wait_for_selector("body[data-ready]")
    return page


def tab(page, name):
    page.get_by_role("tab", name=name).click()
    page.wait_for_timeout(200)  # for a moment after a tab is first drawn, Gradio resets its fields


def unfold(page, name):
    page.locator("button.label-wrap:visible", has_text=name).click()


def box(page, name):
    return page.locator(f"#{name} textarea, #{name} input").first


def choose(page, name, option):
    box(page, name).click()
    page.get_by_role("option", name=option).first.click()


def upload(page, button, *files):
    with page.expect_file_chooser() as chooser:
        page.click(f"#{button}")
    chooser.value.set_files(files)


def points(page, more_than=0):
    """Wait until the loss plot has more than so many points, and count them."""
    count = (
        "(document.querySelector('#loss-plot .plot')?.data ?? []).reduce((n, trace) => n + trace.x.length, 0)"
    )
    page.wait_for_function(f"{count} > {more_than}", polling=20)
    return page.evaluate(count)
