"""The program that runs Graphviz. It is started by its path, and imports nothing of the package.

Requests and replies are frames: a length, then a word, a line break and a body.
"""

import os
import struct
import sys
from typing import IO

_LENGTH = struct.Struct("<Q")
_MEMORY_LIMIT = 4 << 30


def write_frame(stream: IO[bytes], word: str, body: bytes) -> None:
    frame = f"{word}\n".encode() + body
    stream.write(_LENGTH.pack(len(frame)) + frame)
    stream.flush()


def read_frame(stream: IO[bytes]) -> tuple[str, bytes] | None:
    """None when the other side has gone."""
    header = stream.read(_LENGTH.size)
    if len(header) < _LENGTH.size:
        return None
    (length,) = _LENGTH.unpack(header)
    frame = stream.read(length)
    word, _, body = frame.partition(b"\n")
    return (word.decode(), body) if len(frame) == length else None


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
        write_frame(replies, "missing", str(error).encode())
        return
    write_frame(replies, "ready", b"")
    while request := read_frame(sys.stdin.buffer):
        program, format_ = request[0].split()
        try:
            graph = pygraphviz.AGraph().from_string(request[1].decode())
            write_frame(replies, "done", graph.draw(format=format_, prog=program))
            graph.close()
        except ValueError as error:
            write_frame(replies, "failed", str(error).encode())


if __name__ == "__main__":
    main()
