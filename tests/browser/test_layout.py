"""The room that the picture has, the dividers, and long lists of inputs, in a real JupyterLab."""

import pytest
from playwright.sync_api import expect

from tests.browser.deep_model import deep_model
from tests.browser.mouse import show
from tests.workbench.widget.driving import with_cache

pytestmark = pytest.mark.xdist_group("browser")

WITHOUT_STEPS = "wb.Workbench(wb.examples.conv_net().to_onnx())"
WITH_STEPS = "wb.Workbench(wb.optimize(wb.examples.conv_net()))"
# For each divider: its panel, the side that it sets, and a move that adds 60 px to that.
DIVIDERS = {
    "Width of the left panel": (".wb-side", "width", (60, 0), "ArrowRight"),
    "Width of the inspector": (".wb-inspector", "width", (-60, 0), "ArrowLeft"),
    "Height of the lists": (".wb-bottom", "height", (0, -60), "ArrowUp"),
    "Height of the open tab": (".wb-side", "height", (0, 60), "ArrowDown"),
    "Height of the picture": (".wb-canvas", "height", (0, 60), "ArrowDown"),
}


@pytest.fixture
def set_width(tab):
    """The tests share the page, so it gets its size back."""
    size = tab.viewport_size

    def set_width(width):
        tab.set_viewport_size({**size, "width": width})
        tab.wait_for_function(
            "width => Math.abs(width - jupyterapp.shell.currentWidget.node.offsetWidth) < 120",
            arg=width,
        )

    yield set_width
    set_width(size["width"])


def place(bench, part):
    """Its box within the widget, since the notebook may scroll."""
    return bench[part].evaluate(
        """part => {
            const [a, b] = [part, part.closest(".wb-bench")].map((e) => e.getBoundingClientRect());
            return { x: a.x - b.x, y: a.y - b.y, width: a.width, height: a.height };
        }"""
    )


def divider(bench, name):
    return bench.root.get_by_role("separator", name=name)


def drag(bench, name, dx, dy):
    divider(bench, name).hover()
    box, mouse = divider(bench, name).bounding_box(), bench.page.mouse
    mouse.down()
    mouse.move(box["x"] + box["width"] / 2 + dx, box["y"] + box["height"] / 2 + dy, steps=3)
    mouse.up()


def test_the_picture_has_most_of_the_room_at_any_width(lab, tab, set_width):
    bench = show(lab, tab, WITHOUT_STEPS)
    for width, least_height in ((650, 600), (850, 740), (1100, 740), (1400, 740), (1900, 740)):
        set_width(width)
        picture, whole = place(bench, ".wb-canvas"), bench.root.bounding_box()
        assert picture["width"] * picture["height"] > 0.55 * whole["width"] * whole["height"]
        assert picture["height"] >= least_height
        for part in (".wb-side", ".wb-inspector"):
            assert min(place(bench, part)[side] for side in ("width", "height")) > 200


@pytest.mark.parametrize("width", [850, 1400, 1900])
def test_selecting_searching_and_opening_the_lists_move_nothing(lab, tab, set_width, width):
    set_width(width)
    bench = show(lab, tab, WITHOUT_STEPS)
    before = place(bench, ".wb-canvas"), place(bench, ".wb-paper")
    bench.click_card("Conv")
    bench.says(".wb-inspector", "pads")
    bench[".wb-search input"].fill("Sigmoid")
    expect(bench[".wb-matches .wb-row"].first).to_be_in_viewport()
    expect(bench[".wb-bottom"]).to_be_hidden()
    bench.press("Op list and costs")
    bench.says(".wb-costs", "FLOPs")
    assert (place(bench, ".wb-canvas"), place(bench, ".wb-paper")) == before


@pytest.mark.parametrize("width", [850, 1400])
def test_the_lists_are_a_click_away_and_come_out_with_a_timeline(lab, tab, set_width, width):
    set_width(width)
    (lab.folder / "deep.onnx").write_bytes(deep_model(100).SerializeToString())
    bench = show(lab, tab, "wb.Workbench('deep.onnx')")
    bench[".wb-search input"].fill("Softmax")
    bench[".wb-matches .wb-row"].last.click()
    bench.says(".wb-inspector .wb-title", "Softmax")
    bench.press("Op list and costs")
    bench[".wb-bottom"].scroll_into_view_if_needed()
    expect(bench[".wb-lists [aria-current]"]).to_be_in_viewport()
    bench.press("Build", ".wb-tabs")
    bench.says(".wb-listing", "b.build(")
    bench.press("Python code")
    expect(bench[".wb-bottom"]).to_be_hidden()

    bench.press("Delete", ".wb-inspector")
    expect(bench[".wb-listing"]).to_be_visible()
    expect(bench[".wb-bar"]).to_be_hidden()
    bench.press("Undo")
    expect(bench[".wb-bottom"]).to_be_hidden()


@pytest.mark.parametrize(
    ("code", "names"),
    [
        (WITH_STEPS, ["Width of the left panel", "Width of the inspector", "Height of the lists"]),
        (
            WITHOUT_STEPS,
            ["Width of the left panel", "Height of the open tab", "Height of the picture"],
        ),
    ],
    ids=["timeline", "none"],
)
def test_dividers_follow_the_pointer_and_the_keys_and_reset(lab, tab, code, names):
    bench = show(lab, tab, code)
    expect(bench.root.get_by_role("separator")).to_have_count(len(names))
    for name in names:
        panel, side, move, key = DIVIDERS[name]
        start, placed = place(bench, panel)[side], bench[".wb-paper"].get_attribute("style")
        drag(bench, name, *move)
        assert place(bench, panel)[side] == pytest.approx(start + 60, abs=1)
        tab.keyboard.press(key)
        assert place(bench, panel)[side] == pytest.approx(start + 80, abs=1)
        expect(divider(bench, name)).to_be_focused()
        if name in ("Width of the left panel", "Height of the picture"):  # the viewer refits
            expect(bench[".wb-paper"]).not_to_have_attribute("style", placed)
        divider(bench, name).dblclick()
        assert place(bench, panel)[side] == start
        tab.keyboard.press(key)
        tab.keyboard.press("Enter")
        assert place(bench, panel)[side] == start


def test_no_divider_squeezes_a_panel_or_the_picture_away(lab, tab, set_width):
    bench = show(lab, tab, WITH_STEPS)
    names = list(DIVIDERS)[:3]
    for name in names:
        panel, side, (dx, dy), _ = DIVIDERS[name]
        drag(bench, name, -4 * dx, -4 * dy)
        assert place(bench, panel)[side] == (180 if side == "width" else 80)
        drag(bench, name, 10 * dx, 10 * dy)
    for width in (1400, 1100):
        set_width(width)
        assert min(place(bench, ".wb-canvas")[side] for side in ("width", "height")) >= 220


def test_the_last_input_of_a_series_is_set_and_its_output_read(lab, tab):
    with_cache(30).save(lab.folder / "cache.onnx")
    bench = show(lab, tab, "wb.Workbench('cache.onnx')")
    bench.press("Run", ".wb-tabs")
    bench.press("past.*.value × 30", ".wb-inputs")
    bench.field("past.29.value").fill("3, 4")
    bench.field("past.29.value").press("Enter")
    bench.says(".wb-inputs", "1 set")
    bench.press("present.*.value × 30", ".wb-results")
    expect(bench[".wb-results .wb-member"].last).to_have_text("present.29.value-3, -4")
    bench.press("past.*.key × 30", ".wb-inspector")
    bench[".wb-inspector .wb-member"].last.click()
    bench.says(".wb-inspector .wb-title", "past.29.key")


def test_the_picker_stays_under_the_mouse_and_the_inspector_lists_the_blocks(lab, tab):
    code = "from tests.renderers.networks import decoder; wb.Workbench(decoder().to_onnx())"
    bench = show(lab, tab, code)
    bench["g.wb-picker"].last.hover()
    for number in (1, 2, 3):
        tab.mouse.down()
        tab.mouse.up()
        bench.says("g.wb-picked", f"layers.{number}")
    bench.says(".wb-inspector", "+ 1 shape or mask op")
    bench.press("layers.6", ".wb-inspector")
    bench.says("g.wb-picked", "layers.6")


def test_a_picture_that_comes_while_the_page_is_hidden_for_a_frame_is_drawn(lab, tab):
    """JupyterLab hides its shell so when it loads a theme, and no resize is reported."""
    bench = show(lab, tab, "bench = wb.Workbench(wb.examples.mlp()); bench")
    bench[".wb-stage g.node"].first.wait_for()
    tab.wait_for_timeout(1000)
    bench[".wb-stage"].evaluate(
        """stage => Object.defineProperty(stage, "clientWidth", {
            configurable: true,
            get: () => (requestAnimationFrame(() => delete stage.clientWidth), 0),
        })"""
    )
    bench.press("Down")
    tab.wait_for_function(
        """() => {
            const { width, height } = document.querySelector(".wb-paper").getBoundingClientRect();
            return width > height;
        }"""
    )
