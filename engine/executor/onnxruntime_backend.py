"""onnxruntime as a second backend, with its own graph optimisations off."""

from __future__ import annotations

import ctypes
import importlib.util
import os
import tempfile
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from onnx import GraphProto, ModelProto, TensorProto, helper

from ..editing.calls import with_functions_renamed
from ..files.writer import put_inline, sizing_tensors, to_model
from ..ir.graph import Graph, Node, Value, all_nodes, all_values, needed_nodes, values_read
from ..ir.header import Header
from ..ir.schemas import ML_DOMAIN
from ..ir.tensor import Tensor
from ..ir.traits import is_random
from ..ir.types import DTYPES, Array, Type, element_code, type_to_proto
from ..support.errors import Unsupported, WorkbenchError, printable, quote, suggest
from ..support.limits import MAX_PROTO_BYTES
from ..support.names import Names
from ..support.progress import checkpoint
from ..support.versions import is_older
from .binding import Bound, bind
from .custom import find_custom
from .randomness import first_streams
from .reference import numbered

_NODE_SESSIONS = 512
_APART_BYTES = 1 << 16
# The release that our kernels are tested against. Older ones lack kernels, and have wrong ones.
_TRUSTED_RELEASE = "1.32"
# The tensor types that numpy has too, as onnxruntime names them.
_NATIVE = {
    f"tensor({TensorProto.DataType.Name(code).lower()})"
    for code, dtype in DTYPES.items()
    if dtype.isbuiltin != 2
}


@cache
def _onnxruntime() -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        import onnxruntime
    except ImportError:
        raise Unsupported("This backend needs onnxruntime: pip install onnxruntime") from None
    return onnxruntime


def is_installed() -> bool:
    return importlib.util.find_spec("onnxruntime") is not None


def title() -> str:
    return f"onnxruntime {_onnxruntime().__version__}"


def is_outdated() -> bool:
    """Whether what onnxruntime refuses or computes may be a fault of its own."""
    return is_older(_onnxruntime(), _TRUSTED_RELEASE)


def too_new(header: Header) -> str | None:
    """The model's opset or IR version, if this onnxruntime loads no model that has it."""
    for domain in ("", ML_DOMAIN):
        opset = header.opsets.get(domain, 0)
        if opset > 0 and not _loads(domain, opset):
            return f"{domain} opset {opset}".strip()
    if header.ir_version > 4 and not _loads(ir_version=header.ir_version):
        return f"IR version {header.ir_version}"
    return None


@lru_cache(maxsize=256)
def _loads(domain: str = "", opset: int = 7, ir_version: int = 4) -> bool:
    """It does not say which versions it knows, so it is tried on a model without nodes."""
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, [])
    model = ModelProto(ir_version=ir_version, graph=helper.make_graph([], "empty", [x], [x]))
    model.opset_import.add(domain=domain, version=opset)
    try:
        with_providers(None).open_small(model.SerializeToString())
    except WorkbenchError:
        return False
    return True


def _check_versions(header: Header) -> None:
    if what := too_new(header):
        raise Unsupported(
            f"The model uses {what}, which {title()} does not know; upgrade onnxruntime."
        )


def defines(node: Node) -> bool:
    """Whether onnxruntime knows the op, at any opset."""
    return (node.domain, node.op_type) in _known_ops()


@cache
def _known_ops() -> set[tuple[str, str]]:
    schemas = _onnxruntime().capi.onnxruntime_pybind11_state.get_all_operator_schema()
    return {(schema.domain, schema.name) for schema in schemas}


def runs_whole(graph: Graph, seed: int | None, max_iterations: int | None) -> bool:
    """False where a run needs what only our interpreter does: seeds, bounds and users' kernels."""
    header = graph.header
    if seed is not None and first_streams(graph, header):
        return False
    ops = {node.op_type for function in header.functions.values() for node in function.node}
    for node in all_nodes(graph):
        ops.add(node.op_type)
        if find_custom(node):
            return False
    return max_iterations is None or "Loop" not in ops


class Runtime:
    """Runs a graph in one session or, as a plan's binder, each node in a session of its own."""

    def __init__(self, providers: Sequence[Any]) -> None:
        self.providers = providers
        self.graph_sessions: WeakKeyDictionary[Graph, tuple[object, Any]] = WeakKeyDictionary()
        self._node_session = lru_cache(_NODE_SESSIONS)(self.open_small)

    def run(self, graph: Graph, feeds: Mapping[Value, Any], wanted: Sequence[Value]) -> list[Any]:
        outputs = tuple(dict.fromkeys(wanted))
        if not outputs:
            return []
        key, session = self.graph_sessions.get(graph, (None, None))
        if key != outputs:
            session = self.open(_part_for(graph, outputs))
            self.graph_sessions[graph] = outputs, session
        results = dict(zip(outputs, run_session(session, feeds), strict=True))
        return [results[value] for value in wanted]

    def __call__(self, node: Node, header: Header) -> Bound:
        if node.bodies or is_random(node) or find_custom(node) or node.op.startswith("Optional"):
            return bind(node, header)
        return self.alone(node, header)

    def alone(self, node: Node, header: Header) -> Bound:
        _check_versions(header)
        model = ModelProto(ir_version=header.ir_version, graph=GraphProto(name="node"))
        model.opset_import.extend(helper.make_opsetid(*item) for item in header.opsets.items())
        model.graph.node.append(numbered(node))
        for name in filter(None, model.graph.node[0].output):
            model.graph.output.add(name=name)
        return Bound(partial(self._run_node, node, model))

    def _run_node(self, node: Node, untyped: ModelProto, *inputs: Any) -> tuple[Any, ...]:
        model, feeds = ModelProto(), {}
        model.CopyFrom(untyped)
        for name, value, x in zip(model.graph.node[0].input, node.inputs, inputs, strict=True):
            if name:
                type_ = Type(element_code(x.dtype)) if isinstance(x, np.ndarray) else value.type
                model.graph.input.add(name=name, type=type_to_proto(type_))
                feeds[name] = x
        results = iter(_call(self._node_session(model.SerializeToString()), feeds))
        return tuple(next(results) if value else None for value in node.outputs)

    def open(self, graph: Graph, briefly: bool = False, options: Any = None) -> Any:
        """A session for the whole graph.

        One that is used `briefly` does not copy or repack its weights, or keep memory between runs.
        """
        _check_versions(graph.header)
        graph, options = _without_overloads(graph), options or _options()
        if briefly:
            options.add_session_config_entry("session.disable_prepacking", "1")
            options.enable_cpu_mem_arena = False
        # Protobuf would copy each weight several times, so the large ones are handed over apart.
        apart = _large_weights(graph)
        inside = (v.tensor or v.default for v in all_values(graph) if v.name not in apart)
        if sum(tensor.nbytes for tensor in inside if tensor) >= MAX_PROTO_BYTES // 2:
            with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
                graph.save(path := Path(folder, "model.onnx"))
                return self._session(str(path), options)
        model = to_model(graph, partial(_put_unless, apart))
        arrays = {name: tensor.array(keep=False) for name, tensor in apart.items()}
        lent = _lend(model, graph, arrays) if briefly else {}
        wrap = _onnxruntime().OrtValue.ortvalue_from_numpy
        copied = {name: wrap(array) for name, array in arrays.items() if name not in lent}
        if copied:
            options.add_external_initializers(list(copied), list(copied.values()))
        session = self._session(model.SerializeToString(), options)
        session.weights, session.lent = copied, lent  # it may go on reading their memory
        return session

    def open_small(self, model: bytes) -> Any:
        options = _options()
        # Hundreds of sessions cannot each keep threads and an arena.
        options.intra_op_num_threads, options.enable_cpu_mem_arena = 1, False
        return self._session(model, options)

    def _session(self, model: bytes | str, options: Any) -> Any:
        providers = list(self.providers)
        try:
            return _onnxruntime().InferenceSession(model, options, providers, enable_fallback=0)
        except Exception as error:
            raise _refusal("cannot load it", error) from None


def _options() -> Any:
    ort = _onnxruntime()
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    return options


def tuned_options(profile: Path) -> Any:
    """As users have it, with all its optimisations on. It writes a profile whose name starts so."""
    options = _onnxruntime().SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(profile)
    # Idle threads would go on spinning, and slow down a session that is timed beside this one.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.log_severity_level = 4
    return options


def _without_overloads(graph: Graph) -> Graph:
    """Each overload gets a name of its own. Before 1.27, onnxruntime runs one of them for all."""
    functions = graph.header.functions
    if not any(overload for _, _, overload in functions):
        return graph
    taken = Names(name for _, name, _ in functions)
    names = {key: taken.fresh(f"{key[1]}_{key[2]}") for key in functions if key[2]}
    return with_functions_renamed(graph, {key: (key[0], name, "") for key, name in names.items()})


def _large_weights(graph: Graph) -> dict[str, Tensor]:
    """Those of the top level that are read, by name, if numpy holds them as onnxruntime does."""
    read = {value for node in graph.nodes for value in node.reads}.difference(graph.outputs)
    large = [
        (value.name, tensor)
        for value in graph.weights
        if type(tensor := value.tensor) is Tensor and value in read and tensor.stored is not None
        if tensor.nbytes >= _APART_BYTES and tensor.dtype.isbuiltin == 1
    ]
    names = Counter(value.name for value in all_values(graph)) if large else {}
    inside = sizing_tensors(graph) if large else set()
    return {name: tensor for name, tensor in large if names[name] == 1 and tensor not in inside}


def _put_unless(apart: Mapping[str, Tensor], tensor: Tensor, target: TensorProto) -> None:
    if apart.get(target.name) is tensor:
        target.data_location = TensorProto.EXTERNAL
        target.external_data.add(key="location", value="memory")
    else:
        put_inline(tensor, target)


def _lend(model: ModelProto, graph: Graph, arrays: Mapping[str, Array]) -> dict[str, Array]:
    """Make inputs of these weights, since onnxruntime copies an initializer and not a feed.

    Only the standard ops never insist on a constant.
    """
    staying = {value.name for node in all_nodes(graph) if node.domain for value in node.reads}
    staying.update(info.name for info in model.graph.input)  # as files before IR 4 list them
    lent = {name: array for name, array in arrays.items() if name not in staying}
    for index, tensor in reversed(list(enumerate(model.graph.initializer))):
        if tensor.name in lent:
            info = helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
            model.graph.input.append(info)
            del model.graph.initializer[index]
    return lent


def _part_for(graph: Graph, outputs: tuple[Value, ...]) -> Graph:
    if outputs == graph.outputs:
        return graph
    nodes = tuple(needed_nodes(graph.nodes, outputs))
    read = values_read(nodes, outputs)
    inputs = tuple(value for value in graph.inputs if value in read)
    weights = tuple(value for value in graph.weights if value in read)
    return replace(graph, inputs=inputs, outputs=outputs, nodes=nodes, weights=weights)


def run_session(session: Any, feeds: Mapping[Value, Any], interruptible: bool = True) -> list[Any]:
    """To be interruptible it takes a thread, which would count in the time of a short run."""
    taken = {i.name for i in (*session.get_inputs(), *session.get_overridable_initializers())}
    given = {value.name: feed for value, feed in feeds.items() if value.name in taken}
    return (_interruptible if interruptible else _call)(
        session, given | getattr(session, "lent", {})
    )


_runtimes: dict[str, Runtime] = {}


def with_providers(providers: Sequence[Any] | None) -> Runtime:
    """Each provider is a name, or a name with a dict of options, as onnxruntime takes them."""
    available = _onnxruntime().get_available_providers()
    if not isinstance(providers, list | tuple):
        providers = [providers or "CPUExecutionProvider"]
    for provider in providers:
        name = str(provider[0] if isinstance(provider, tuple) and provider else provider)
        if name not in available:
            raise WorkbenchError(
                f"This onnxruntime has no provider {quote(name)}.{suggest(name, available)} "
                f"It has {', '.join(available)}."
            )
    key = repr(providers)
    return _runtimes.get(key) or _runtimes.setdefault(key, Runtime(tuple(providers)))


def _interruptible(session: Any, feeds: dict[str, Any]) -> list[Any]:
    """Run in another thread, so that this one can hear Ctrl-C and Cancel."""
    options = _onnxruntime().RunOptions()
    with ThreadPoolExecutor(1) as pool:
        try:
            running = pool.submit(_call, session, feeds, options)
            while wait([running], 0.05).not_done:
                checkpoint()
        finally:
            options.terminate = True
    return running.result()


def _call(session: Any, feeds: dict[str, Any], options: Any = None) -> list[Any]:
    """Types that numpy lacks cross over as raw bytes."""
    types = [output.type for output in session.get_outputs()]
    try:
        if all(type_ in _NATIVE or not type_.startswith("tensor") for type_ in types):
            given = {name: _to_runtime(x) if _is_foreign(x) else x for name, x in feeds.items()}
            return list(map(_owned, session.run(None, given, options)))
        given = {name: _to_runtime(x) for name, x in feeds.items()}
        return [_from_runtime(x) for x in session.run_with_ort_values(None, given, options)]
    except Exception as error:
        raise _refusal("failed", error) from None


def _owned(result: Any) -> Any:
    """An older release fills a sequence with views of the feeds, and does not keep those alive."""
    is_sequence = isinstance(result, list)
    return [x.copy() if isinstance(x, np.ndarray) else x for x in result] if is_sequence else result


def _is_foreign(x: Any) -> bool:
    return isinstance(x, np.ndarray) and x.dtype.isbuiltin == 2


def _to_runtime(x: Any) -> Any:
    values = _onnxruntime().OrtValue
    if not _is_foreign(x):
        return values.ortvalue_from_numpy(np.array(x, order="C"))
    value = values.ortvalue_from_shape_and_type(x.shape, element_code(x.dtype))
    raw = Tensor.from_array(x).to_proto().raw_data
    ctypes.memmove(value.data_ptr(), raw, min(len(raw), value.tensor_size_in_bytes()))
    return value


def _from_runtime(value: Any) -> Any:
    if DTYPES[value.element_type()].isbuiltin != 2:
        return value.numpy()
    raw = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
    return Tensor(TensorProto(dims=value.shape(), data_type=value.element_type()), raw).array()


def _refusal(what: str, error: Exception) -> WorkbenchError:
    return WorkbenchError(f"onnxruntime {what}: {printable(' '.join(str(error).split()), 600)}")
