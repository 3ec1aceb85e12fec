"""These tests need PyTorch, which the environment of the floors lacks."""

from importlib.util import find_spec

collect_ignore_glob = [] if find_spec("torch") else ["*.py"]
