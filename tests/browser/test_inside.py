"""The Inside tab, in a browser."""

import pytest
from playwright.sync_api import expect

import textgen
from tests.browser.driver import PHONE, box, choose, enter, press, ready, settled, tab, view
from tests.browser.test_look import CUT_OFF, SMALL, found
from tests.helpers import plain_log_probabilities
from tests.test_inside import adds_up, ids_of, reference

TEXT = "ROMEO:\nI will not stay."
# Each strip's pixels as numbers: how solid the colour is, and whether it is the one for negative numbers.
STRIPS = """() => Object.fromEntries([...document.querySelectorAll('.strip canvas')].map((canvas) => {
    const { data } = canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height), values = [];
    for (let i = 0; i < data.length; i += 4)
        values.push(data[i + 3] / 254 * (!canvas.dataset.gate && data[i + 2] > data[i] ? -1 : 1));
    return [canvas.dataset.symbol, values];
}))"""
EQUATIONS = """() => [...document.querySelectorAll('.equation > div:has(b)')].map(
    (equation) => [...equation.children].map((column) => column.lastChild.textContent).join(' '))"""


def inside(page, **fields):
    page.evaluate("(fields) => textgen.tabs.inside.set(fields)", fields)
    page.evaluate("textgen.open('inside')")
    page.wait_for_selector("#inside .main:visible .content > *")
    return settled(page)


def current(page):
    return int(page.locator(".tape [aria-current]").get_attribute("data-place"))


def test_step_draws_the_numbers_of_torch_nn_and_steps_with_no_request(visit):
    page = inside(settled(visit(reduced_motion="reduce")), models="shakespeare")
    box(page, "text").fill(TEXT)
    page.keyboard.press("Enter")
    expect(page.locator(".tape")).to_contain_text("ROMEO")
    settled(page).keyboard.press("End")
    assert current(page) == len(TEXT)
    requests = []
    page.on("request", lambda request: "component_server" in request.url and requests.append(request))
    page.click('.tape [data-place="3"]')
    for key in ("ArrowRight", "ArrowRight", "ArrowRight", "ArrowLeft"):
        page.keyboard.press(key)
    assert (current(page), requests) == (5, [])
    for model in textgen.load("shakespeare"):
        choose(page, "cell", model.cell.upper())
        expect(page.locator(".diagram .title")).to_have_text(model.cell.upper())
        canvas = settled(page).locator('[data-symbol="h"]')
        columns, rows, size = *canvas.evaluate("(c) => [c.width, c.height]"), canvas.bounding_box()
        canvas.click(position={"x": 7.5 * size["width"] / columns, "y": 2.5 * size["height"] / rows})
        expect(box(page, "unit")).to_have_value(str(unit := 2 * columns + 7))
        assert current(settled(page)) == 5

        ids = ids_of(model, TEXT)
        expected = {symbol: each[5] for symbol, each in reference(model, ids).items()}
        for symbol, values in page.evaluate(STRIPS).items():
            assert values[: len(expected[symbol])] == pytest.approx(expected[symbol].clip(-1, 1), abs=0.005)
        for number in page.locator("[data-number]").all():
            drawn = float(number.text_content().replace("−", "-"))
            assert drawn == pytest.approx(expected[number.get_attribute("data-number")][unit], abs=6e-4)
        assert (equations := page.evaluate(EQUATIONS)) and all(map(adds_up, equations))
        chance = plain_log_probabilities(model.network.state_dict(), model.cell, ids.tolist())[
            5, ids[5]
        ].exp()
        true = page.locator(".diagram .true")
        expect(true.locator("span")).to_have_text(":")
        assert float(true.evaluate("(bar) => bar.style.getPropertyValue('--share')")) == pytest.approx(
            float(chance), abs=1e-4
        )

    page.hover('[data-lights="r"]')
    lit = page.locator(".strip:not(.unlit) canvas").evaluate_all("(all) => all.map((c) => c.dataset.symbol)")
    assert set(lit) == {"x", "h-", "r"}
    page.click('[data-move="play"]')
    expect(page.locator('.tape [data-place="7"]')).to_have_attribute("aria-current", "step")
    page.click('[data-move="play"]')
    expect(page.locator('[data-move="play"]')).to_have_attribute("aria-pressed", "false")
    paused = current(page)
    page.reload()
    assert current(ready(page)) == paused


def test_marked_spans_find_a_unit_which_can_then_be_silenced(visit):
    page = inside(visit(), models="tang-poems", mode="units")
    expect(page.locator(".verdict")).to_contain_text("A couplet's second half r = 0.9")
    shown = box(page, "unit").get_attribute("placeholder")
    choose(page, "part", "Intervene")
    expect(view(page, "change")).to_contain_text(f"Silence unit {shown}")
    enter(page, "unit", 9999)
    expect(view(page, "change").locator(".problem")).to_contain_text("from 0 to 447")
    enter(page, "unit", "")
    choose(page, "part", "Find")
    settled(page)
    for line in range(4):  # the first half of each couplet
        page.hover(f'.running [data-place="{13 * line}"]')
        page.mouse.down()
        page.hover(f'.running [data-place="{13 * line + 4}"]')
        page.mouse.up()
        expect(settled(page).locator(".verdict:visible")).to_contain_text(
            "Found on your earlier" if line else "by chance"
        )
    assert page.locator("[data-marked]").count() == 20
    unit, text = box(page, "unit").get_attribute("placeholder"), box(page, "text").input_value()
    press(page, "Silence it")
    expect(view(page, "change")).to_contain_text(f"Unit {unit} held at 0")
    expect(box(page, "text")).to_have_value(text)
    press(page.locator(".hold", has_text="forget"), "shut")
    expect(view(page, "change")).to_contain_text("Holding f at 0")
    before, after = map(float, page.locator("#inside .card strong").all_text_contents())
    assert before == pytest.approx(textgen.perplexity("tang-poems/lstm", text)[0].perplexity, abs=0.06)
    assert after > 2 * before
    choose(page, "models", "Shakespeare")  # the poem was only an example, so it gives way
    expect(box(page, "text")).to_have_value("KING RICHARD III:\nMy lord of Buckingham, what news?")


def test_words_can_be_typed_or_clicked_and_another_tab_can_send_a_text(visit):
    page = inside(visit(), models="tang-poems", mode="words")
    expect(page.locator("#inside .neighbours span").first).to_have_text("秋")
    page.locator("#inside .token-map text", has_text="南").click()
    expect(page.locator("#inside .neighbours")).to_contain_text("北")
    enter(page, "token", "春天来了")
    expect(view(page, "words").locator(".problem")).to_contain_text("not one of this model's tokens")
    tab(page, "Perplexity")
    text = box(settled(page), "text").input_value()
    press(view(page, "scores"), "Look inside")
    expect(page.locator(".tape")).to_contain_text(text.split()[1])
    expect(box(page, "text")).to_have_value(text)


@pytest.mark.parametrize("options", [{}, {"locale": "zh-CN", "color_scheme": "dark"}, PHONE])
def test_every_view_opens_on_an_example_that_fits(visit, options):
    page = visit(**options)
    screens = [
        ("step", "find"),
        ("units", "find"),
        ("units", "change"),
        ("units", "memory"),
        ("words", "find"),
    ]
    for mode, part in screens:
        inside(page, mode=mode, part=part)
        assert page.locator("#inside .problem:visible").count() == 0
        assert found(page, SMALL) == found(page, CUT_OFF) == [], (mode, part)
        height = page.evaluate("document.documentElement.scrollHeight")
        assert options is PHONE or height <= 650, (mode, part)
