"""Random uses of each foldable op and a few others, in any of its definitions, dtypes and modes.

A maker gets a `Draw`, and gives the leading inputs and a dict of the rest by name. Each of those
becomes an attribute or an input as the opset has it, and is dropped where the opset lacks it. An
optional one is sometimes left out, unless its name ends in "!".
"""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from tests.engine.executor.fuzz import Dice
from tests.engine.executor.test_math_kernels import broadcastable
from tests.engine.executor.test_window_kernels import window
from workbench.engine.ir import traits

ODD_FLOATS = (np.nan, np.inf, -np.inf, 0.0, -0.0, 0.5, -1.5, 2.5, 1, -1, 1e-30, 3e4, 1e30, -100)
TEXTS = ("1", "-2", "1.5", "1e3", "", "a", "NaN", "-INF", "0", " 7", "100.5", "1_0", "300")
MAKERS = {}


def dtypes_of(formal):
    names = sorted(t[7:-1].upper() for t in formal.types if t.startswith("tensor("))
    codes = [getattr(TensorProto, name) for name in names if "COMPLEX" not in name]
    return [helper.tensor_dtype_to_np_dtype(code) for code in codes]


class Draw(Dice):
    def __init__(self, seed, op, opset):
        super().__init__(seed)
        self.op, self.opset, self.schema = op, opset, onnx.defs.get_schema(op, opset)
        self.is_odd = self.one_in(2)
        self.dtype = self.type_of(self.schema.inputs[0]) if self.schema.inputs else None

    def type_of(self, formal):
        every = dtypes_of(formal) or [np.dtype("float32")]
        usual = [dtype for dtype in every if dtype.name in ("float32", "int64")]
        return self.pick(*(usual if usual and self.one_in(3) else every))

    def sizes(self, low=0, high=3):
        return [min(size, 3) for size in self.shape(low, high)]

    def data(self, shape=None, dtype=None):
        """In half the uses, some entries are at the edges of the type."""
        shape, dtype = self.sizes() if shape is None else shape, np.dtype(dtype or self.dtype)
        if dtype.kind == "O":
            return self.words(shape, *(TEXTS if self.is_odd else TEXTS[:2]))
        if dtype.kind in "iu":
            low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
            x = np.array(self.rng.integers(max(low, -9), 10, shape), dtype)
            odd = (low, high, high - 1, high // 2 + 2, high // 300 + 1, 0, 1)
        else:
            x, odd = np.array(self.rng.normal(0, 2, shape)), ODD_FLOATS
        for _ in range(self.int(1, 2) if self.is_odd and x.size else 0):
            x.flat[self.int(0, x.size - 1)] = self.pick(*odd)
        with np.errstate(all="ignore"):
            return np.asarray(x > 0) if dtype.kind == "b" else x.astype(dtype)

    def indices(self, shape, size):
        dtype = self.type_of(self.schema.inputs[1])
        return np.asarray(self.rng.integers(-size, max(size, 1), shape), dtype)

    def axes(self, shape):
        chosen = self.rng.permutation(len(shape))[: self.int(0, len(shape))].tolist()
        return [axis - self.pick(0, len(shape)) for axis in chosen]

    def flag(self):
        return self.int(0, 1)


def maker(*ops):
    def register(make):
        MAKERS.update(dict.fromkeys(ops, make))
        return make

    return register


@maker(*traits.UNARY_OPS, "Shape", "Size", "NonZero", "DynamicQuantizeLinear")
def _unary(d):
    numbers = {
        "alpha": d.pick(0.3, 2.0, -1.0),
        "beta": 0.4,
        "gamma": 1.5,
        "bias": 0.5,
        "lambd": 1.5,
    }
    ends = {"start": d.int(-4, 4), "end": d.int(-4, 4)}
    signs = {"detect_negative": d.flag(), "detect_positive": d.flag()}
    return [d.data()], {"approximate": "tanh", **numbers, **ends, **signs}


@maker("Cast", "CastLike")
def _cast(d):
    to = d.type_of(d.schema.outputs[0])
    modes = {"saturate": d.flag(), "round_mode": d.pick("up", "down", "nearest")}
    return [d.data()], {
        "to": helper.np_dtype_to_tensor_dtype(to),
        "target_type": d.data([], to),
        **modes,
    }


@maker("Clip")
def _clip(d):
    return [d.data()], {"min": d.data([]), "max": d.data([])}


@maker(*traits.BINARY_OPS, *traits.VARIADIC_OPS, "PRelu")
def _binary(d):
    shape, count = d.sizes(), d.int(1, 3) if d.op in traits.VARIADIC_OPS else 2
    dtype = d.type_of(d.schema.inputs[1]) if d.op == "Pow" and d.opset >= 12 else None
    others = [d.data(broadcastable(d, shape), dtype) for _ in range(count - 1)]
    return [d.data(shape), *others], {"fmod": d.flag(), "direction": d.pick("LEFT", "RIGHT")}


@maker("Where")
def _where(d):
    shape, dtype = d.sizes(), d.type_of(d.schema.inputs[1])
    return [d.data(broadcastable(d, shape), kind) for kind in (bool, dtype, dtype)], {}


@maker(*traits.REDUCE_OPS)
def _reduce(d):
    x = d.data()
    return [x], {"axes": d.axes(x.shape), "keepdims": d.flag(), "noop_with_empty_axes": d.flag()}


@maker("ArgMax", "ArgMin", "Softmax", "LogSoftmax", "Hardmax", "LpNormalization", "Flatten")
@maker("CumSum", "CumProd", "TopK", "Unique")
def _along_an_axis(d):
    sizes = d.sizes(1)
    if d.op == "Unique":  # an empty input ends onnxruntime's process
        sizes = [max(size, 1) for size in sizes]
    x = d.data(sizes)
    flags = "keepdims", "select_last_index", "exclusive", "reverse", "largest", "sorted"
    axis, k = d.axis(x.shape), d.int(0, 2)
    return [x], {"axis": axis, "p": d.int(1, 2), "k": k, "K": [k]} | {
        name: d.flag() for name in flags
    }


@maker("Reshape", "Expand", "Tile", "Transpose")
def _reshape(d):
    x = d.data()
    shape = d.pick([-1], [0, -1], [*x.shape[::-1]], [*x.shape], [2, *x.shape], [1], [0])
    perm = d.rng.permutation(x.ndim).tolist()
    return [x], {
        "shape": shape,
        "allowzero": d.flag(),
        "repeats": d.ints(0, 2, x.ndim),
        "perm": perm,
    }


@maker("Squeeze", "Unsqueeze")
def _squeeze(d):
    x = d.data([d.pick(1, 1, 2) for _ in range(d.int(0, 3))])
    return [x], {"axes": d.axes(x.shape if d.op == "Squeeze" else [1, *x.shape])}


@maker("Concat", "Split")
def _concat(d):
    x = d.data(d.sizes(1))
    axis = d.axis(x.shape)
    if d.op == "Concat":
        return [x, *[d.data(x.shape), d.data([0])][: d.pick(0, 1, 1, 1, 2)]], {"axis": axis}
    first = d.int(0, x.shape[axis])
    return [x], {"axis": axis} | d.pick(
        {"split": [first, x.shape[axis] - first]}, {"num_outputs": 2}
    )


@maker("Slice")
def _slice(d):
    x = d.data(d.sizes(1))
    axes = d.axes(x.shape) or [0]
    far = (2**31 - 1, 2**63 - 1, -(2**63), -(2**31))
    starts, ends = ([d.pick(d.int(-4, 4), d.int(-4, 4), d.pick(*far)) for _ in axes] for _ in "se")
    steps = [d.pick(1, 1, 2, -1, -2) for _ in axes]
    return [x], {"starts": starts, "ends": ends, "axes": axes, "steps": steps}


@maker("Pad")
def _pad(d):
    x = d.data(d.sizes(1, 2))
    mode, value = d.pick("constant", "edge", "reflect", "wrap"), d.data([])
    axes = d.axes(x.shape) if d.opset >= 18 and d.one_in(3) else None
    pads = d.ints(d.pick(0, -2), d.pick(0, 1, 3), 2 * len(axes or x.shape))
    return [x], {"pads": pads, "mode": mode, "value": 1.5, "constant_value": value, "axes": axes}


@maker("Gather", "GatherElements", "Scatter", "ScatterElements")
def _index(d):
    x = d.data(d.sizes(1, 2))
    axis = d.axis(x.shape)
    indices = d.indices(d.sizes(0, 2) if d.op == "Gather" else x.shape, x.shape[axis])
    reduction = d.pick("none", "add", "mul", "max", "min")
    return [x, indices], {"axis": axis, "updates": d.data(indices.shape), "reduction": reduction}


@maker("GatherND", "ScatterND")
def _index_rows(d):
    x = d.data(d.sizes(1))
    depth, count = d.int(1, x.ndim), d.pick(1, 2, len(x))
    named = {"updates": d.data([count, *x.shape[depth:]]), "batch_dims": d.flag()}
    return [x, d.indices([count, depth], min(x.shape))], named | {
        "reduction": d.pick("none", "add", "mul", "max", "min")
    }


@maker("Compress")
def _compress(d):
    x = d.data(d.sizes(1))
    return [x, d.data([d.int(0, 4)], bool)], {"axis": d.axis(x.shape)}


@maker("DepthToSpace", "SpaceToDepth")
def _blocks(d):
    shape = [1, 8, 1, 2] if d.op == "DepthToSpace" else [1, 2, 2, 4]
    return [d.data(shape)], {"blocksize": d.int(1, 2), "mode": d.pick("DCR", "CRD")}


@maker("ReverseSequence")
def _reverse(d):
    time = d.flag()
    return [d.data([3, 3, 2]), np.array(d.ints(0, 3, 3))], {
        "time_axis": time,
        "batch_axis": 1 - time,
    }


@maker("Trilu", "EyeLike")
def _triangle(d):
    dtype = helper.np_dtype_to_tensor_dtype(d.type_of(d.schema.outputs[0]))
    return [d.data(d.sizes(2))], {"k": d.int(-4, 4), "upper": d.flag(), "dtype": dtype}


@maker("ConstantOfShape")
def _filled(d):
    value = numpy_helper.from_array(d.data([1], d.type_of(d.schema.outputs[0])))
    return [np.array(d.sizes(), np.int64)], {"value": value}


@maker("Range")
def _range(d):
    far = 2**55 if d.dtype == np.int64 and d.is_odd else 0
    start, step = far + d.pick(0, 1, -3, 0.1), d.pick(1, 2, -1, 0.1, 0.3, -0.7)
    start, step = (int(start), int(step) or 3) if d.dtype.kind == "i" else (start, step)
    return [np.array(n, d.dtype) for n in (start, start + step * d.int(-1, 12), step)], {}


@maker("OneHot")
def _one_hot(d):
    with np.errstate(all="ignore"):
        x = (d.array(d.sizes(0, 2)) * 1.5).astype(d.dtype)
    depth = np.array(d.pick(3, [3], 2.6)).astype(d.pick(d.dtype, "int64", "float32"))
    return [x, depth, d.data([2], d.pick("float32", "int64", "int32"))], {
        "axis": d.axis([1, *x.shape])
    }


@maker("Dropout")
def _dropout(d):
    return [d.data()], {"ratio": np.float32(0.3), "training_mode": np.array(False), "seed": 1}


@maker("MatMul", "Gemm", "MatMulInteger")
def _product(d):
    n, flips = d.pick(0, 1, 3, 3), {"transA": d.flag(), "transB": d.flag()}
    shapes = (
        [[n, n]] * 2 if d.op == "Gemm" else [d.pick([n], [2, n], [2, 1, n]), d.pick([n], [n, 2])]
    )
    named = {"C": d.data(d.pick([], [n])), "alpha": d.pick(0.5, 2.0), "beta": d.pick(0.0, 0.5)}
    return list(map(d.data, shapes)), named | flips | {f"{x}_zero_point": d.data([]) for x in "ab"}


@maker("Einsum")
def _einsum(d):
    equation = d.pick("i,j->ij", "ij,jk", "ii->i", "ii", "...j,j->...", "ji", "ij,ij->", "bA", "Ba")
    terms = equation.split("->")[0].replace("...", "k").split(",")
    return [d.data([3] * len(term)) for term in terms], {"equation": equation}


@maker(*traits.POOL_OPS, "Conv", "ConvTranspose", "GlobalAveragePool", "GlobalMaxPool")
def _window(d):
    kernel, sizes, named = window(d, d.pick(1, 1, 2))
    if d.one_in(3):
        named |= {"strides": d.ints(1, 4, len(kernel)), "dilations": d.ints(1, 2, len(kernel))}
    named |= {name: d.flag() for name in ("ceil_mode", "count_include_pad", "storage_order")}
    groups = d.int(1, 2)
    named |= {"W": d.data([groups, 1, *kernel]), "B": d.data([groups]), "group!": groups}
    named |= {"p": d.int(1, 3)}
    named |= {"output_padding": d.pick(None, d.ints(0, 1, len(kernel)))}
    named |= {"output_shape": [size + d.int(0, 3) for size in sizes] if d.one_in(4) else None}
    return [d.data([1, groups, *sizes])], named


@maker("BatchNormalization", "InstanceNormalization", "LayerNormalization", "RMSNormalization")
def _normalisation(d):
    x, count = (
        d.data([2, 2, d.pick(1, 2)]),
        {"BatchNormalization": 4, "RMSNormalization": 1}.get(d.op, 2),
    )
    x = x + d.pick(0, 0, np.array(8, d.dtype))
    named = {
        "epsilon": 0.01,
        "axis": d.pick(-1, 1),
        "training_mode": int(d.one_in(4)),
        "spatial": 1,
        "momentum": 0.5,
    }
    size = 2 if d.op[0] in "BI" else x.shape[-1]
    return [x, *(abs(d.data([size])) for _ in range(count))], named


@maker("Resize", "Upsample")
def _resize(d):
    x = d.data([1, 1, d.int(1, 3), d.int(1, 4)])
    scales = np.float32([1, 1, *(d.pick(1, 1, 2, 2, 1.2, 1.5, 0.5, 0.7) for _ in "hw")])
    places = "half_pixel asymmetric align_corners pytorch_half_pixel half_pixel_symmetric"
    named = {
        "mode": d.pick("nearest", "linear", "cubic"),
        "coordinate_transformation_mode": d.pick(*places.split(), "tf_crop_and_resize"),
        "nearest_mode": d.pick("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
        "roi": np.float32([0, 0, 0.2, -0.1, 1, 1, 0.9, 1.2]),
        "exclude_outside": d.flag(),
        "antialias": int(d.one_in(4)),
        "cubic_coeff_a": -0.5,
        "extrapolation_value": 7.0,
    }
    if d.opset >= 18 and d.one_in(4):
        return [x], named | {"scales!": scales[2:], "axes!": d.pick([2, 3], [3, 2]), "roi": None}
    if d.opset < 11 or d.one_in(2):
        return [x], named | {"scales!": scales}
    named |= {"keep_aspect_ratio_policy": d.pick("stretch", "stretch", "not_larger")}
    return [x], named | {
        "scales": scales[:0] if d.opset < 13 else None,
        "sizes!": [1, 1, *d.ints(1, 5, 2)],
    }


@maker("QuantizeLinear")
def _quantise(d):
    shape, to = d.pick([], [], [3]) if d.opset >= 13 else [], d.type_of(d.schema.outputs[0])
    named = {"axis": d.flag(), "saturate": d.flag()}
    if d.opset >= 21 and d.one_in(3):
        shape, named = [3, 2], named | {"axis": 1, "block_size!": 2}
    scale = d.rng.choice([0.1, 1, 0.01], shape).astype(d.dtype if d.opset >= 19 else "float32")
    zero = np.full(shape, d.int(0, 1) if "int" in to.name else 0, to)
    named |= {"y_zero_point": zero, "output_dtype": helper.np_dtype_to_tensor_dtype(to)}
    return [d.data([3, 3]), scale], named


@maker("BlackmanWindow", "HammingWindow", "HannWindow")
def _taper(d):
    return [np.array(d.int(1, 9), d.dtype)], {
        "periodic": d.flag(),
        "output_datatype": d.pick(1, 11, 7),
    }


@maker("GridSample")
def _grid_sample(d):
    mode = d.pick("nearest", *(("linear", "cubic") if d.opset >= 20 else ("bilinear", "bicubic")))
    named = {"padding_mode": d.pick("zeros", "border", "reflection"), "align_corners": d.flag()}
    return [d.data([1, 1, 3, 4]), d.data([1, 2, 2, 2])], {"mode": mode, **named}


@maker("AffineGrid")
def _affine_grid(d):
    size = np.array([1, 1, d.int(1, 3), d.int(1, 3)])
    return [d.data([1, 2, 3]), size], {"align_corners": d.flag()}


@maker("RoiAlign")
def _roi_align(d):
    region = np.sort(d.rng.uniform(-1, 6, [1, 4])).astype(d.dtype)
    named = {"mode": d.pick("avg", "max"), "output_height": 2, "sampling_ratio": d.int(0, 2)}
    named["coordinate_transformation_mode"] = d.pick("half_pixel", "output_half_pixel")
    return [d.data([1, 2, 4, 5]), region, np.array([0])], named


@maker("Det", "MeanVarianceNormalization", "CenterCropPad", "GroupNormalization")
def _whole_tensor(d):
    named = {"axes": [-1, 2], "shape": d.ints(1, 4, 2), "num_groups": d.int(1, 2), "epsilon": 0.1}
    return [d.data([1, 2, 3, 3])], named | {"scale": d.data([2]), "bias": d.data([2])}


@maker("Col2Im")
def _col2im(d):
    named = {"strides!": [2, 1], "pads!": [1, 0, 0, 0], "dilations!": [1, 2]}
    return [d.data([1, 4, 4]), *np.array([[3, 4], [2, 2]])], named


@maker("MaxUnpool")
def _unpool(d):
    named = {"kernel_shape": [2, 2], "strides": [2, 2], "output_shape": [1, 1, 3, d.int(4, 5)]}
    return [d.data([1, 1, 1, 2]), np.array([[[[1, 6]]]])], named


@maker("DFT", "STFT")
def _fourier(d):
    named = {"onesided": d.flag(), "inverse": d.flag(), "axis": d.pick(1, -2), "frame_step": 2}
    named |= {"dft_length": d.int(2, 6), "window": d.data([4]), "frame_length": 4}
    return [d.data([1, 6, *[2] * (d.op == "DFT"), d.int(1, 2)])], named


@maker("MelWeightMatrix")
def _mel(d):
    sizes = (np.array(n, d.dtype) for n in (d.int(2, 5), d.int(8, 17), 8000))
    return [*sizes, np.float32(d.int(0, 300)), np.float32(d.int(2000, 4000))], {}


@maker("BitCast")
def _bit_cast(d):
    return [d.data()], {"to": d.pick(1, 2, 3, 5, 6, 7, 10, 11)}


def model_of_use(d):
    """The node with constant inputs."""
    leading, named = MAKERS[d.op](d)
    inputs, attributes = dict(enumerate(leading)), {}
    formals = {formal.name: (index, formal) for index, formal in enumerate(d.schema.inputs)}
    for key, value in named.items():
        name = key.rstrip("!")
        if value is None or (name == key and _is_optional(d.schema, name) and d.one_in(4)):
            continue
        if name in formals:
            inputs[formals[name][0]] = np.asarray(
                value, None if hasattr(value, "dtype") else "int64"
            )
        elif name in d.schema.attributes and not (isinstance(value, list) and not value):
            attributes[name] = value.tolist() if hasattr(value, "dtype") else value
    names = [f"x{index}" * (index in inputs) for index in range(max(inputs) + 1)]
    count = 2 if d.op == "Split" else d.pick(d.schema.min_output, d.schema.max_output)
    node = helper.make_node(d.op, names, [f"y{index}" for index in range(count)], **attributes)
    weights = [numpy_helper.from_array(np.asarray(x), f"x{index}") for index, x in inputs.items()]
    outputs = [onnx.ValueInfoProto(name=name) for name in node.output]
    graph = helper.make_graph([node], "use", [], outputs, weights)
    return helper.make_model(graph, ir_version=11, opset_imports=[helper.make_opsetid("", d.opset)])


def _is_optional(schema, name):
    if name in schema.attributes:
        return not schema.attributes[name].required
    optional = onnx.defs.OpSchema.FormalParameterOption.Optional
    return any(formal.name == name and formal.option == optional for formal in schema.inputs)
