"""A workbench on a page, worked with the mouse."""

import re

from playwright.sync_api import expect

from tests.browser.lab import command


def show(lab, page, *cells):
    """Run a new notebook of these cells, and give the first workbench in it."""
    lab.open(page, lab.write("import numpy as np, workbench as wb", *cells))
    command(page, "notebook:run-all-cells")
    return Bench(page)


def run_in_new_cell(page, code):
    """Its output area."""
    page.evaluate(
        """() => {
            const notebook = jupyterapp.shell.currentWidget.content;
            notebook.activeCellIndex = notebook.widgets.length - 1;
        }"""
    )
    command(page, "notebook:insert-cell-below")
    command(page, "notebook:replace-selection", text=code)
    command(page, "notebook:run-cell")
    return page.locator(".jp-Cell.jp-mod-active .jp-OutputArea")


class Bench:
    def __init__(self, page, index=0):
        self.page = page
        self.root = page.locator(".wb-bench").nth(index)
        self.root.locator(".wb-toolbar").wait_for()
        self.root.evaluate("root => root.scrollIntoView()")

    def __getitem__(self, selector):
        return self.root.locator(selector)

    def press(self, name, within=".wb-grid"):
        """Click the button with this text or tooltip."""
        pattern = re.compile(rf"^\W*{re.escape(name)}$")
        self[within].get_by_role("button", name=pattern).click()

    def field(self, label):
        return self[".wb-side, .wb-files"].get_by_label(label, exact=True)

    def cards(self, text):
        title = self.page.locator("text", has_text=re.compile(f"^{re.escape(text)}$"))
        return self["g.node"].filter(has=title)

    def click_card(self, text, nth=0):
        self.cards(text).nth(nth).click()

    def says(self, part, text):
        expect(self[part]).to_contain_text(text)

    def listed_ops(self):
        return self[".wb-lists .wb-pair > :last-child .wb-op"]

    def ops(self, *expected):
        """Wait for the newer op list to be this."""
        expect(self.listed_ops()).to_have_text(list(expected))

    def apply(self, pass_name):
        self[".wb-side .wb-found"].filter(has_text=pass_name).get_by_text("Apply").click()

    def upload(self, name, data):
        with self.page.expect_file_chooser() as chooser:
            self[".wb-upload"].click()
        chooser.value.set_files({"name": name, "mimeType": "", "buffer": data})

    def drag(self, dx, dy):
        box = self[".wb-stage"].bounding_box()
        x, y = box["x"] + 20, box["y"] + box["height"] / 2
        self.page.mouse.move(x, y)
        self.page.mouse.down()
        self.page.mouse.move(x + dx, y + dy, steps=3)
        self.page.mouse.up()
