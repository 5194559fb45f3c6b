import os
import shutil
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

import anabranch
from support import browser as browsers
from support import lending

PATIENCE_MILLISECONDS = 30_000
expect.set_options(timeout=PATIENCE_MILLISECONDS)


class Tab:
    """A page of the console. Errors, and requests to anywhere else, are gathered in `faults`."""

    def __init__(self, context, link):
        self.page, self.faults = context.new_page(), []
        self.page.set_default_timeout(PATIENCE_MILLISECONDS)
        self.root = link.partition("#")[0]
        origin = self.root.removesuffix("console/")
        self.page.on("pageerror", self.faults.append)
        self.page.on("console", self._logged)
        self.page.on("request", lambda it: it.url.startswith(origin) or self.faults.append(it.url))
        self.page.goto(link)

    def _logged(self, message):
        # The browser logs each refusal by the API, and that the policy stops the styles which it
        # would add by itself when text in the editor is replaced.
        harmless = ("Failed to load resource", "style attributes")
        if message.type == "error" and not any(it in message.text for it in harmless):
            self.faults.append(message.text)

    def visit(self, page, **params):
        self.page.goto(f"{self.root}#/{page}?{urlencode(params)}")
        return self.page

    def click(self, role, name):
        self.page.get_by_role(role, name=name, exact=True).first.click()

    def sees(self, text):
        expect(self.page.get_by_text(text).first).to_be_visible()

    def run(self, sql):
        editor = self.page.get_by_role("textbox", name="SQL")
        # `fill` selects behind the editor's back, and a redraw then drops that selection.
        editor.press("ControlOrMeta+a")
        self.page.keyboard.insert_text(sql)
        expect(editor).to_have_text(sql)
        self.page.keyboard.press("Control+Enter")

    def shoot(self, name):
        """With `ANABRANCH_SCREENSHOTS=FOLDER`, it saves the page in both themes."""
        if folder := os.environ.get("ANABRANCH_SCREENSHOTS"):
            self.page.wait_for_timeout(700)
            for theme in ("dark", "light"):
                self.page.emulate_media(color_scheme=theme)
                self.page.screenshot(path=Path(folder, f"{name}-{theme}.png"))


@pytest.fixture(scope="module")
def browser():
    if not browsers.find():
        pytest.skip("Chromium is not installed")
    with browsers.chromium() as launched:
        yield launched


@pytest.fixture(scope="session")
def lending_file(tmp_path_factory):
    lending.create(path := tmp_path_factory.mktemp("console") / "loans.db")
    return path


@pytest.fixture
def path(tmp_path, lending_file):
    return Path(shutil.copy(lending_file, tmp_path))


@pytest.fixture
def db(path):
    with anabranch.open(path, actor="reviewer") as opened:
        yield opened


@pytest.fixture
def open_tab(browser):
    """Open a link in a browser that has seen nothing, or in that of another tab."""
    tabs = []
    with ExitStack() as stack:

        def start(link, beside=None):
            size = {"width": 1440, "height": 810}
            new = lambda: stack.enter_context(browser.new_context(viewport=size))  # noqa: E731
            tabs.append(Tab(beside.page.context if beside else new(), link))
            return tabs[-1]

        yield start
    assert [fault for tab in tabs for fault in tab.faults] == []


@pytest.fixture
def link(path):
    with browsers.console(path) as printed:
        yield printed


@pytest.fixture
def tab(link, open_tab):
    opened = open_tab(link)
    opened.sees("All branches")
    return opened
