"""Skipping a test that needs a newer onnx or onnxruntime than the installed one."""

import onnx as installed_onnx
import onnxruntime as installed_runtime
import pytest

from workbench.engine.support.versions import is_older


def _lacking(onnx="0", onnxruntime="0", opset=0):
    if opset > installed_onnx.defs.onnx_opset_version():
        return f"needs an onnx that knows opset {opset}"
    for package, version in ((installed_onnx, onnx), (installed_runtime, onnxruntime)):
        if is_older(package, version):
            return f"needs {package.__name__} {version}"
    return ""


def has(**versions):
    return not _lacking(**versions)


def needs(**versions):
    """A mark for a test, from the `onnx`, the `onnxruntime` and the `opset` that it needs."""
    return pytest.mark.skipif(not has(**versions), reason=_lacking(**versions))


def require(**versions):
    """The same inside a test, where its parameters decide."""
    if lacking := _lacking(**versions):
        pytest.skip(lacking)
