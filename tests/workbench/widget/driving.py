"""Working a session as the mouse would."""

import threading
from contextlib import suppress

import workbench as wb
from workbench._widget.action_queue import THREAD_NAME
from workbench.engine.support.progress import Job


def finish_background(session):
    while kinds := session.background.waiting_kinds():
        session.background.do_next(kinds.pop(), Job())


def settle():
    """Wait until no workbench has an action or side work left."""
    while threads := [thread for thread in threading.enumerate() if thread.name == THREAD_NAME]:
        with suppress(RuntimeError):  # it is listed a moment before it has started
            threads[0].join()


def awaited(session, ask):
    """The result of a piece of side work, and of any that it waits for."""
    while (outcome := ask()).pending:
        finish_background(session)
    assert not outcome.error
    return outcome.value


def card(session, title, pane=-1):
    """The arguments with which the browser reports a click on a card."""
    shown = session.view.panes()[pane]
    return shown.key, next(c.id for c in shown.scene.cards.values() if c.title == title)


def click(session, title, pane=-1):
    session.pick(*card(session, title, pane))


def add(session, what, *clicks, **typed):
    build = session.build
    build.start(what)
    for title in clicks:
        click(session, title)
    fill(session, **typed)
    build.finish()


def fill(session, **typed):
    """Type into the Build form's fields, by their labels."""
    for label, text in typed.items():
        fields = session.build.dialog.fields(session.workspace.graph)
        session.build.fill(next(f.key for f in fields if f.label == label), text)


def with_cache(layers):
    """Inputs and outputs like a language model's: one of its own, and two for each layer."""
    b = wb.Builder()
    outputs = {"y": b.Relu(b.input("x", [2]))}
    for name in (f"{layer}.{part}" for layer in range(layers) for part in ("key", "value")):
        outputs[f"present.{name}"] = b.Neg(b.input(f"past.{name}", [2]))
    return b.build(outputs)
