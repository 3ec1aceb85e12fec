"""Ports for the servers that tests start."""

import socket


def free_port():
    """Jupyter chooses its port well before it binds it, so two that start together take one."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
