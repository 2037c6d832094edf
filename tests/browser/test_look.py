"""Every tab on a projector, on a phone, in the dark and in Chinese."""

import re

from playwright.sync_api import expect

from tests.browser.driver import PHONE, choose, points, settled, tab
from textgen.ui.words import Words

# Whatever holds text, and is in sight.
WRITTEN = """[...document.querySelectorAll('.gradio-container *')].filter((each) => each.checkVisibility()
    && !each.closest('svg, .visually-hidden, [aria-hidden=true]')
    && [...each.childNodes].some((node) => node.nodeType === 3 && node.data.trim()))"""
SMALL = f"{WRITTEN}.filter((e) => !e.closest('sub, sup') && parseFloat(getComputedStyle(e).fontSize) < 16)"
# Out of the window, and not inside anything that scrolls to it.
CUT_OFF = f"""{WRITTEN}.filter((each) => {{
    for (let up = each; up; up = up.parentElement)
        if (getComputedStyle(up).overflowX === 'auto') return false;
    return each.getBoundingClientRect().right > innerWidth + 1;
}})"""
LOST_RULES = (
    "[...document.querySelectorAll('style')].flatMap((s) => s.textContent.match(/[a-z-]+: ;/g) ?? [])"
)


def found(page, elements):
    return page.evaluate(f"{elements}.map((each) => each.textContent.slice(0, 40))")


def screens(page):
    """Open each tab in turn, and each of its modes."""
    page.evaluate("textgen.tabs.train.set({run: 'shakespeare', shipped: true})")
    for title in page.get_by_role("tab").all_text_contents():
        tab(page, title.strip())
        yield title
        for mode in page.locator('[name="mode"]:visible').all()[1:]:
            mode.check()
            yield f"{title}: {mode.input_value()}"


def test_the_main_job_of_each_tab_fits_a_projector_in_large_type(visit):
    page = visit()
    for screen in screens(page):
        assert found(settled(page), SMALL) == [], screen
        if screen in ("Generate", "Generate: next", "Train", "Train: settings", "Perplexity"):
            main = page.locator(".columns:visible, .track:visible, .taught:visible, .aligned:visible").last
            expect(main, screen).to_be_in_viewport(ratio=1)


def test_on_a_phone_and_in_chinese_all_can_be_reached_and_read(visit):
    page = visit(locale="zh-CN", **PHONE)
    english = [text for text in Words("zh").table if re.search(r"[a-z] [a-z]", text) and "{" not in text]
    assert page.get_by_role("tab").count() == page.evaluate("Object.keys(textgen.tabs).length")
    for screen in screens(page):
        assert found(settled(page), CUT_OFF) == [], screen
        labels = page.evaluate(f"{WRITTEN}.map((each) => each.textContent.trim())")
        assert not set(labels) & set(english), screen
    tab(page, "训练")
    choose(page, "mode", "训练过程")
    points(page)
    assert page.evaluate("document.querySelector('.track .plot')._fullLayout.dragmode") is False


def test_on_a_phone_the_english_tabs_and_a_terms_explanation_can_be_tapped(visit):
    page = settled(visit(**PHONE))
    assert page.get_by_role("tab").count() == page.evaluate("Object.keys(textgen.tabs).length")
    page.locator(".term:visible", has_text="Prompt").tap()
    expect(page.get_by_role("tooltip")).to_contain_text("start of a text")
    page.get_by_role("tab").last.tap()
    expect(page.locator("#generate")).to_be_hidden()


def test_a_plot_follows_a_switch_to_dark(visit):
    page = visit()
    page.evaluate("textgen.tabs.train.set({run: 'shakespeare'})")
    tab(page, "Train")
    points(page)
    ink = "getComputedStyle(document.querySelector('.track .ytick text')).fill.match(/\\d+/g).map(Number)"
    assert max(page.evaluate(ink)[:3]) < 100
    page.emulate_media(color_scheme="dark")
    page.wait_for_function(f"Math.min(...{ink}.slice(0, 3)) > 200")
    assert page.evaluate(LOST_RULES) == []
