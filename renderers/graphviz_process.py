"""Runs Graphviz in one long-lived process, with a time limit.

In this process it would hold the GIL, ignore Ctrl-C, print font warnings into the notebook, and
take the kernel with it when it crashes or runs out of memory.
"""

from __future__ import annotations

import atexit
import contextlib
import os
import queue
import shutil
import subprocess
import sys
import threading
import time

from ..engine.support.errors import WorkbenchError, printable
from ..engine.support.progress import checkpoint
from . import graphviz_worker
from .graphviz_worker import messages, send

TIME_LIMIT = 30.0  # seconds
_POLL = 0.05

_Request = tuple[str, str, bytes]  # the program, the format and the DOT


class LayoutError(WorkbenchError):
    """Graphviz is missing, failed, or took too long. The op list can still be shown."""

    is_final = True  # false when a simpler layout may succeed


class _Died(Exception):
    """The worker ended without a reply."""


class _Missing(Exception):
    """The worker could not import pygraphviz."""


def _pipe() -> tuple[int, int]:
    """One that keeps off the numbers of closed standard streams, which a child's own would take."""
    ends = os.pipe()
    if min(ends) > 2:
        return ends
    try:
        return _pipe()
    finally:
        for end in ends:
            os.close(end)


class _Worker:
    def __init__(self) -> None:
        theirs, self._lifeline = _pipe()
        posix = os.name == "posix"
        # A notebook's folder is on the path, and may hold a `random.py` or a `pygraphviz.py`.
        path = [entry for entry in sys.path if os.path.abspath(entry) != os.getcwd()]
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-I", "-S", graphviz_worker.__file__, str(theirs), *path],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                pass_fds=[theirs] if posix else [],
                start_new_session=posix,  # Ctrl-C is for the parent to act on
            )
        except OSError as error:
            os.close(self._lifeline)
            raise _Missing(str(error)) from None
        finally:
            os.close(theirs)
        self._replies: queue.SimpleQueue[tuple[str, bytes] | None] = queue.SimpleQueue()
        self._ready = False
        threading.Thread(target=self._listen, name="graphviz", daemon=True).start()

    def ask(self, request: _Request, deadline: float) -> tuple[str, bytes]:
        if not self._ready:
            word, body = self._reply(deadline)
            if word == "missing":
                raise _Missing(body.decode())
            self._ready = True
        assert self._process.stdin
        try:
            send(self._process.stdin, *request)
        except OSError:
            raise _Died from None
        return self._reply(deadline)

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()
        os.close(self._lifeline)
        assert self._process.stdin
        with contextlib.suppress(OSError):
            self._process.stdin.close()

    def _listen(self) -> None:
        assert self._process.stdout
        with self._process.stdout as stream:
            for reply in messages(stream):
                self._replies.put(reply)
        self._replies.put(None)

    def _reply(self, deadline: float) -> tuple[str, bytes]:
        while True:
            try:
                reply = self._replies.get(timeout=_POLL)
            except queue.Empty:
                _keep_waiting(deadline)
                continue
            if reply is None:
                raise _Died
            return reply


class _Graphviz:
    """The worker, started when needed and shared by all threads, one request at a time."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.lock = threading.Lock()
        self.worker: _Worker | None = None
        self.why_missing: str | None = None

    def warm_up(self) -> None:
        if self.why_missing is None and self.lock.acquire(blocking=False):
            try:
                with contextlib.suppress(_Missing):
                    self.worker = self.worker or _Worker()
            finally:
                self.lock.release()

    def run(self, request: _Request) -> bytes:
        while not self.lock.acquire(timeout=_POLL):
            checkpoint()
        try:
            deadline = time.monotonic() + TIME_LIMIT
            if self.why_missing is None:
                try:
                    return self._ask(request, deadline)
                except _Missing as missing:
                    self.why_missing = str(missing)
            return _run_dot(request, deadline, self.why_missing)
        finally:
            self.lock.release()

    def stop(self) -> None:
        worker, self.worker = self.worker, None
        if worker:
            worker.stop()

    def _ask(self, request: _Request, deadline: float) -> bytes:
        for _ in range(2):  # it may have been killed while it was idle
            try:
                self.worker = self.worker or _Worker()
                word, body = self.worker.ask(request, deadline)
            except _Died:
                self.stop()
                continue
            except BaseException:  # out of time, cancelled or interrupted: it may still be busy
                self.stop()
                raise
            if word == "done":
                return body
            self.stop()  # a failed layout leaves Graphviz's globals in doubt
            raise _failed(body)
        raise _failed(b"it crashed or ran out of memory")


def _run_dot(request: _Request, deadline: float, why_missing: str) -> bytes:
    program, format_, dot = request
    command = shutil.which("dot")
    if command is None:
        raise LayoutError(
            f"Pictures need Graphviz, and pygraphviz did not load ({printable(why_missing, 200)}). "
            "Install it with `apt install graphviz`, `brew install graphviz` or "
            "`conda install graphviz`."
        )
    arguments, pipe = [command, f"-K{program}", f"-T{format_}"], subprocess.PIPE
    try:
        process = subprocess.Popen(arguments, stdin=pipe, stdout=pipe, stderr=pipe)
    except OSError as error:
        raise _failed(str(error).encode()) from None
    results: list[tuple[bytes, bytes]] = []
    talk = threading.Thread(target=lambda: results.append(process.communicate(dot)), daemon=True)
    talk.start()
    try:
        while talk.is_alive():
            talk.join(_POLL)
            _keep_waiting(deadline)
    finally:
        process.kill()
    output, complaint = results[0]
    if process.returncode:
        raise _failed(complaint)
    return output


def _keep_waiting(deadline: float) -> None:
    checkpoint()
    if time.monotonic() > deadline:
        raise LayoutError(
            f"The layout took over {TIME_LIMIT:g} seconds, which is the limit. "
            "Fold some scopes, or draw around one node."
        )


def _failed(complaint: bytes) -> LayoutError:
    cause = printable(complaint.decode(errors="replace").strip().rstrip("."), 200)
    error = LayoutError(f"Graphviz could not draw this picture: {cause}.")
    error.is_final = False
    return error


_graphviz = _Graphviz()
atexit.register(_graphviz.stop)
if hasattr(os, "register_at_fork"):  # a child must not talk on its parent's pipes
    os.register_at_fork(after_in_child=_graphviz.reset)


def warm_up() -> None:
    """Start the worker and return at once, so that it gets ready while a model loads."""
    _graphviz.warm_up()


def run_graphviz(dot: str, format_: str, program: str = "dot") -> bytes:
    """What Graphviz's `program` makes of `dot`, in one of its output formats."""
    return _graphviz.run((program, format_, dot.encode()))
