"""Drive the page in Chromium, for tests and benchmarks."""

import contextlib
import shutil


def find_chromium():
    """The headless shell is preferred: the others build a window's toolbar for every visitor."""
    names = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")
    return next(filter(None, map(shutil.which, names)), None)


def launch(playwright, *flags):
    quiet = [
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--disable-quic",
    ]
    return playwright.chromium.launch(executable_path=find_chromium(), args=[*quiet, *flags])


PROJECTOR = {"viewport": {"width": 1366, "height": 650}}
PHONE = {"viewport": {"width": 360, "height": 740}, "is_mobile": True, "has_touch": True}


def open_page(browser, url, faults=None, context=None, **options):
    """A new visitor's page, or another browser tab in an earlier visitor's `context`."""
    page = (context or browser.new_context(**{"locale": "en-GB", **PROJECTOR, **options})).new_page()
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


def settled(page):
    """Wait until every view in sight has been drawn."""
    busy = "[...document.querySelectorAll('.view[aria-busy=true]')].some((view) => view.offsetParent)"
    page.wait_for_function(f"Object.keys(textgen.tabs).length && !{busy}", polling=20)
    return page


def tab(page, name):
    page.get_by_role("tab", name=name).click()
    page.wait_for_function("document.getElementById(textgen.current).offsetParent && "
                           "textgen.tabButton(textgen.current).ariaSelected === 'true'")  # fmt: skip


def unfold(page, name):
    page.locator("summary:visible", has_text=name).click(position={"x": 4, "y": 12})


def view(page, name):
    return page.locator(f'[data-view="{name}"]:visible')


def box(page, name):
    """The control of the field of this name, on the open tab."""
    return page.locator(f'[name="{name}"]:not([type=range]):visible').first


def enter(page, name, text):
    box(page, name).fill(str(text))
    box(page, name).blur()


def choose(page, name, label):
    """Choose the first option of a menu, or of a switch, whose label has this text."""
    if box(page, name).get_attribute("type") == "radio":
        page.locator(f'label:has([name="{name}"]):visible', has_text=label).click()
    else:
        value = box(page, name).locator("option", has_text=label).first.get_attribute("value")
        box(page, name).select_option(value)


def press(within, label):
    within.locator(".button:visible", has_text=label).first.click()


def upload(page, label, *files):
    page.locator("label.button:visible", has_text=label).locator("input").set_input_files(files)


def file(name, content):
    return {"name": name, "mimeType": "application/octet-stream", "buffer": content}


def saved(page, within, label):
    """Press a button, and return the path of the file that it saves."""
    with page.expect_download() as download:
        press(within, label)
    return download.value.path()


@contextlib.contextmanager
def slow(page, method):
    """The server does not answer this view or action until the block ends. Yields the held requests."""
    held, holding = [], True

    def hold(route):
        if holding and f'"method":"{method}"' in route.request.post_data:
            held.append(route)
        else:
            route.continue_()

    page.route("**/component_server/", hold)
    yield held
    holding = False
    for route in reversed(held):  # the oldest answer comes last
        route.continue_()


def train(page, text=None, **settings):
    """Start a run on the Train tab, on a pasted text or on the corpus that is chosen."""
    tab(page, "Train")
    if text:
        choose(page, "corpus", "Paste my own text")
        enter(page, "pasted", text)
    choose(page, "mode", "Settings")
    for name, value in settings.items():
        if not box(page, f"setting.{name}").is_visible():
            unfold(page, "More settings")
        enter(page, f"setting.{name}", value)
    before = page.evaluate("textgen.tabs.train.chosen.run")
    page.click("#start")
    page.wait_for_function("(before) => textgen.tabs.train.chosen.run != before", arg=before)
    settled(page)


def points(page, more_than=0):
    """Wait until the loss plot has more than so many points, and count them."""
    traces = "document.querySelector('.track .plot')?.data ?? []"
    count = f"({traces}).flatMap((trace) => trace.x).filter((x) => x !== null).length"
    page.wait_for_function(f"{count} > {more_than}", polling=20)
    return page.evaluate(count)
