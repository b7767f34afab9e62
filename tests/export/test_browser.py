"""The pages in headless Chromium. $MERMAID_JS names Mermaid's own bundle."""

import os
import shutil
from pathlib import Path

import pytest

from export import scenes
from tailrace import node

pytestmark = pytest.mark.heavy

FLAGS = """--disable-gpu --disable-quic --no-first-run --disable-background-networking
    --disable-component-update --disable-sync""".split()  # noqa: SIM905


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium")
    assert chromium, "Put chromium on the PATH."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=FLAGS)


@pytest.fixture
def visit(browser):
    """Opens a file, offline, or a URL. Any error in a page fails the test."""
    complaints, pages = [], []

    def visit(where, **options):
        is_file = isinstance(where, Path)
        page = browser.new_page(offline=is_file, **options)
        pages.append(page)
        page.on("pageerror", complaints.append)
        if is_file:
            page.on("console", complaints.append)
        page.goto(where.absolute().as_uri() if is_file else where)
        return page

    yield visit
    for page in pages:
        page.close()
    assert [*map(str, complaints)] == []


@pytest.fixture
def expect():
    from playwright.sync_api import expect

    expect.set_options(timeout=30_000)
    return expect


def colour(page, selector, property):
    """As red, green and blue."""
    script = """(element, property) => {
        const pen = document.createElement("canvas").getContext("2d");
        pen.fillStyle = getComputedStyle(element)[property];
        pen.fillRect(0, 0, 1, 1);
        return [...pen.getImageData(0, 0, 1, 1).data].slice(0, 3);
    }"""
    return page.locator(selector).first.evaluate(script, property)


def spills_sideways(page):
    return page.evaluate("document.documentElement.scrollWidth > innerWidth")


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_the_first_screen_shows_the_failure_and_the_command(visit, expect, scheme):
    page = visit(scenes.failed().write_html("report.html"), color_scheme=scheme)
    for selector in (".finding h3", ".command code", ".box.failed"):
        expect(page.locator(selector)).to_be_in_viewport()
    paper, ink = colour(page, "body", "backgroundColor"), colour(page, "h1", "color")
    light, dark = (paper, ink) if scheme == "light" else (ink, paper)
    assert min(light) > 200 and max(dark) < 60
    red, green, _ = colour(page, ".box.failed rect", "stroke")
    assert red > green
    red, green, _ = colour(page, ".box.succeeded rect", "stroke")
    assert green > red


def test_the_command_can_be_copied(visit, expect):
    permissions = ["clipboard-read", "clipboard-write"]
    page = visit(scenes.failed().write_html("report.html"), permissions=permissions)
    page.click(".command button")
    expect(page.locator(".command button")).to_have_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()") == "tailrace resume nightly"


@pytest.mark.parametrize(
    ("scene", "step", "failures", "resumes"),
    [(scenes.retried, "normalized", 2, 0), (scenes.resumed, "curated", 3, 1)],
)
def test_a_box_leads_to_the_story_of_its_step(visit, expect, scene, step, failures, resumes):
    page = visit(scene().write_html("report.html"))
    page.locator(".box", has_text=step).click()
    story = page.locator("details[open]")
    expect(story).to_be_in_viewport()
    expect(page.locator(".box", has_text="attempts")).to_have_count(1)
    expect(story.locator(".bar.failed")).to_have_count(failures)
    expect(story.locator(".resume")).to_have_count(resumes)
    expect(story.locator("tr", has_text=f"attempt {failures + 1}")).to_contain_text("succeeded")


@pytest.mark.parametrize("scene", [scenes.long_chain, scenes.wide_fan])
def test_the_one_failure_among_a_thousand_steps_is_at_hand(visit, expect, scene):
    page = visit(scene().write_html("report.html"))
    for panel, failure in (("#graph", ".box.failed"), ("#timeline", "[data-status=failed]")):
        page.locator(f"{panel} .panel").scroll_into_view_if_needed()
        expect(page.locator(failure)).to_be_in_viewport()
    expect(page.locator(".tiles a")).to_have_count(1000)
    page.fill("#find-timeline", "error")
    expect(page.locator("#timeline details:visible")).to_have_count(1)
    assert not spills_sideways(page)


def test_boxes_never_overlap_and_hold_their_text(visit):
    a, b, c = (node(lambda x: x, name=f"{it}_with_rather_a_long_name") for it in "abc")
    flow = (a & (b >> (c & c & (a >> b))) & c) >> a
    page = visit(flow.plan().write_html("plan.html"))
    frames = [box.bounding_box() for box in page.locator(".box rect").all()]
    for number, one in enumerate(frames):
        for other in frames[:number]:
            assert (
                abs(one["x"] - other["x"]) > one["width"]
                or abs(one["y"] - other["y"]) > one["height"]
            )
    for frame, title in zip(frames, page.locator(".box .title").all(), strict=True):
        assert title.bounding_box()["width"] < frame["width"]


def test_a_report_can_be_read_on_a_phone_with_no_script(visit, expect):
    report = scenes.failed().write_html("report.html")
    assert not spills_sideways(visit(report, viewport={"width": 375, "height": 700}))
    page = visit(report, java_script_enabled=False)
    page.locator("summary", has_text="curated").click()
    expect(page.locator("details[open] .fault").first).to_be_visible()


def test_a_page_that_is_not_self_contained_finds_its_files(visit, expect):
    flow = node(lambda x: x)
    for _ in range(4):
        flow >>= flow
    page = visit(flow.plan().write_html("docs/plan.html", self_contained=False))
    assert page.locator("style, script:not([src])").count() == 0
    assert colour(page, ".panel", "backgroundColor") == [255, 255, 255]
    expect(page.locator("#find-steps")).to_be_visible()


def test_a_notebook_keeps_its_own_style_and_users_text_stays_text(visit, expect):
    shown = scenes.hostile()._repr_html_() + scenes.hostile_flow().plan()._repr_html_()
    notebook = Path("notebook.html")
    opening = '<meta charset=utf-8><body data-jp-theme-light="false"><h1 id=own class=failed>A</h1>'
    notebook.write_text(opening + shown, encoding="utf-8")
    page = visit(notebook)
    assert page.evaluate("window.hacked") is None
    expect(page.locator(".tailrace h1").first).to_contain_text(scenes.HOSTILE)
    expect(page.locator("#own")).to_have_css("font-size", "32px")
    assert max(colour(page, ".tailrace", "backgroundColor")) < 60


def test_the_ui_follows_a_live_run_and_keeps_the_readers_place(visit, expect):
    scenes.hostile()
    with scenes.ui() as url:
        page = visit(url)
        page.get_by_role("link", name=scenes.HOSTILE).first.click()
        expect(page.locator(".facts code")).to_have_text(scenes.HOSTILE)
        page.get_by_role("link", name="All runs").click()
        with scenes.live_run():
            page.get_by_role("link", name="live", exact=True).click()
            expect(page.locator("h1 .badge")).to_have_text("running")
            page.locator("summary", has_text="charge").click()
            Path("go").touch()
            expect(page.locator("h1 .badge")).to_have_text("succeeded")
        expect(page.locator("details[open] summary")).to_contain_text("charge")
        expect(page.locator(".offline")).to_be_hidden()
    expect(page.locator(".offline")).to_be_visible()


def drawn_by_mermaid(browser, diagram):
    """The texts of its nodes. Mermaid's own sanitising is off, so ours must do."""
    script = """async (diagram) => {
        mermaid.initialize({ securityLevel: "loose" });
        document.body.innerHTML = (await mermaid.render("drawn", diagram)).svg;
        return [...document.querySelectorAll(".node .nodeLabel")].map((it) => it.innerText);
    }"""
    with browser.new_page(offline=True) as page:
        page.add_script_tag(path=os.environ["MERMAID_JS"])
        return page.evaluate(script, diagram)


def test_mermaid_draws_both_diagrams(browser):
    pipeline, profile = scenes.customers()
    plan = pipeline.plan(profile)
    assert "quarantine\nRawCustomer.invalid" in drawn_by_mermaid(browser, plan.to_mermaid())
    assert "async alert_on_write" in drawn_by_mermaid(browser, plan.to_mermaid("callbacks"))
    assert "is_big" in drawn_by_mermaid(browser, scenes.branching_flow().plan().to_mermaid())


def test_users_text_stays_text_in_mermaid(browser):
    names = [
        scenes.HOSTILE,
        "end",
        '"]) --> x',
        "__init__",
        "*a* `b`",
        "1. c",
        "#35; &lt;",
        "$$x$$",
    ]
    names += ["%%{init: {}}%%", "fa:fa-car", "a\\nb", "style x:#f;", "größe 日本"]
    flow = node(lambda: 1, name="first")
    for name in names:
        flow >>= node(lambda x: x, name=name)
    assert drawn_by_mermaid(browser, flow.plan().to_mermaid()) == ["first", *names]
