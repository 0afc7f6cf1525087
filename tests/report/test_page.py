"""The HTML page, as markup and in Chromium."""

import os
import shutil
from html.parser import HTMLParser

import pytest
from typer.testing import CliRunner

from provisor.cli.main import app
from provisor.report import page
from tests.api.samples import catalog, pod, provisioner, save, workload

MARKUP = """</script><img src=x onerror="document.title='ran'">&amp;'"""


class Parsed(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data)


def test_text_stays_text_in_every_part():
    def whole(text):
        parts = [
            page.figures([(text, text, text)]),
            page.table([text, text], [(text, page.folded(text, [text]))]),
            page.bars([(text, 1.0)], unit=text),
            page.chart({text: [(0, 1)]}, unit=text),
            page.note(text),
        ]
        return Parsed(page.page(text, text, page.section(text, *parts)))

    plain, marked = whole("plain"), whole(MARKUP)
    assert [(tag, set(names)) for tag, names in marked.tags] == [
        (tag, set(names)) for tag, names in plain.tags
    ]
    assert marked.texts.count(MARKUP) == plain.texts.count("plain") > 10


def test_a_chart_steps_from_point_to_point():
    parsed = Parsed(page.chart({"bill": [(0, 0), (3600, 4), (7200, 2)], "empty": []}))
    [line] = [each["d"] for _, each in parsed.tags if "line" in each.get("class", "")]
    assert line.endswith("V252.0H500.0V12.0H936.0V132.0")
    assert {"0h", "1h", "2h", "4"} <= set(parsed.texts)


def test_the_tail_of_a_bar_list_is_added_up():
    assert Parsed(page.bars((f"n{count}", count) for count in range(1, 11))).texts[-2:] == ["3 others", "6"]


@pytest.fixture
def tab():
    from playwright.sync_api import sync_playwright

    program = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
    assert program, "install Chromium, or give its path in CHROMIUM"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program)
        yield browser.new_page()
        browser.close()


@pytest.mark.browser
def test_a_page_of_5000_machines_can_be_paged_sorted_and_searched(tab, tmp_path):
    items = [
        catalog(2, 4),
        provisioner("general"),
        workload("Deployment", replicas=4999, template={"cpu": "4"}),
    ]
    path = save(tmp_path, *items, pod(MARKUP, "2"), pod("huge", "64"))
    (tmp_path / "plan.html").write_bytes(
        CliRunner().invoke(app, ["plan", str(path), "-o", "html"]).stdout_bytes
    )
    problems, requests = [], []
    tab.on("console", lambda message: problems.append(message.text))
    tab.on("pageerror", problems.append)
    tab.on("request", lambda request: requests.append(request.url))
    tab.goto((tmp_path / "plan.html").as_uri())

    assert tab.title() == "provisor: 5,000 new machines for 5,000 pods"
    assert "default/huge" in tab.locator("section", has_text="Unplaced pods").inner_text()
    machines = tab.locator("section", has=tab.get_by_role("heading", name="New machines"))
    rows = machines.locator("tbody tr")
    machines.get_by_role("button", name="Next").click()
    assert (rows.count(), machines.locator("output").inner_text()) == (25, "26 to 50 of 5,000")
    machines.get_by_role("button", name="Cost/h").click()
    assert rows.first.locator("td").last.inner_text() == "2.00"
    machines.get_by_role("searchbox").fill("onerror")
    rows.locator("summary").click()
    assert rows.locator("details p").inner_text() == f"default/{MARKUP}"

    tab.set_viewport_size({"width": 390, "height": 800})
    assert tab.evaluate("document.documentElement.scrollWidth") == 390
    assert (tab.locator("img").count(), problems, len(requests)) == (0, [], 1)
