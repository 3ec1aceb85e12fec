"""The program that runs Graphviz. It is started by its path, and imports nothing of the package.

A request is a program, a format and DOT. A reply is a word and a body.
"""

import contextlib
import marshal
import os
import sys
from collections.abc import Iterator
from typing import IO, Any

_MEMORY_LIMIT = 4 << 30


def send(stream: IO[bytes], *message: str | bytes) -> None:
    marshal.dump(message, stream)
    stream.flush()


def messages(stream: IO[bytes]) -> Iterator[Any]:
    """Each in turn, until the other side has gone."""
    with contextlib.suppress(EOFError):
        while True:
            yield marshal.load(stream)


def _end_with_parent(lifeline: int) -> None:
    """Have the system end this process when the parent's end of the pipe `lifeline` closes.

    An idle worker ends when its input does. A busy one holds the GIL, so only a signal can end it.
    """
    if sys.platform == "linux":
        import fcntl

        fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)  # sends SIGIO, which is fatal


def _limit_memory() -> None:
    if sys.platform == "linux":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
        if soft == resource.RLIM_INFINITY:
            resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY_LIMIT, hard))


def main() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what Graphviz prints must not get among the replies
    _end_with_parent(int(sys.argv[1]))
    _limit_memory()
    sys.path += sys.argv[2:]  # after the standard library, which nothing may shadow
    try:
        import pygraphviz
    except (ImportError, OSError) as error:
        send(replies, "missing", str(error).encode())
        return
    send(replies, "ready", b"")
    for program, format_, dot in messages(sys.stdin.buffer):
        try:
            graph = pygraphviz.AGraph().from_string(dot.decode())
            send(replies, "done", graph.draw(format=format_, prog=program))
            graph.close()
        except ValueError as error:
            send(replies, "failed", str(error).encode())


if __name__ == "__main__":
    main()
