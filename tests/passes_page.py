"""Writes the catalogue into docs/passes.md: `python -m tests.passes_page`."""

from pathlib import Path

import workbench as wb
from workbench.engine.passes.catalogue import THEMES
from workbench.renderers.catalogue_table import description

PAGE = Path(__file__).parent.parent / "docs/passes.md"
MARK = "<!-- The rest is written by `python -m tests.passes_page`. -->\n"


def ops(graph):
    def shown(node):
        bodies = [ops(body) for body in node.bodies.values()]
        return f"{node.op_type}({' / '.join(bodies)})" if bodies else node.op_type

    return " ".join(shown(node) for node in graph.nodes if node.op != "Constant")


def row(pass_):
    history = wb.optimize(pass_.example, [pass_.for_example], check=False)
    before, after = ops(history.original), ops(history.graph)
    cells = [
        f"`{pass_.name}`",
        pass_.kind + ", default" * (pass_ in wb.passes.default),
        description(pass_, details=True),
        f"{before} → {after}" if before != after else history.steps[0].reason,
    ]
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |\n"


def page():
    parts = [PAGE.read_text(encoding="utf-8").partition(MARK)[0], MARK]
    for theme, members in THEMES.items():
        parts.append(
            f"\n### {theme}\n\n| Pass | Kind | What it does | Example |\n|---|---|---|---|\n"
        )
        parts += map(row, members)
    order = ", ".join(f"`{pass_.name}`" for pass_ in wb.passes.default)
    return "".join(parts) + f"\n### Order of the default pipeline\n\n{order}.\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
