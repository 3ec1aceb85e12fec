import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import workbench as wb
from workbench.engine.ir.tensor import UNREADABLE, SparseTensor, Tensor
from workbench.engine.ir.types import element_code


@pytest.mark.parametrize("code", sorted(helper.get_all_tensor_dtypes() - {TensorProto.STRING}))
def test_every_dtype_is_laid_out_as_onnx_does(code):
    array = np.array([[1, 0, 1], [1, 1, 0], [0, 0, 1]]).astype(
        helper.tensor_dtype_to_np_dtype(code)
    )
    tensor, expected = Tensor.from_array(array), numpy_helper.from_array(array)
    assert tensor.to_proto() == expected
    assert tensor.nbytes == len(expected.raw_data)
    assert tensor.array().tobytes() == array.tobytes()


def test_an_array_is_copied_in_logical_order():
    array = np.arange(6, dtype=">i4").reshape(2, 3).T
    tensor = Tensor.from_array(array)
    array[...] = 0
    assert numpy_helper.to_array(tensor.to_proto()).tolist() == [[0, 3], [1, 4], [2, 5]]


def test_strings_keep_every_character():
    assert Tensor.from_array(np.array(["é", "a\0"], object)).array().tolist() == ["é", "a\0"]


@pytest.mark.parametrize(
    ("places", "size", "cause"),
    [
        ([4], 4, "do not fit"),
        ([-1], 4, "do not fit"),
        ([0, 1], 4, "do not fit"),
        ([0], 2**40, "GiB"),
    ],
)
def test_a_sparse_tensor_that_cannot_be_made_dense(places, size, cause):
    parts = numpy_helper.from_array(np.float32([1]), "s"), numpy_helper.from_array(np.array(places))
    with pytest.raises(wb.WorkbenchError, match=cause):
        SparseTensor(helper.make_sparse_tensor(*parts, [size])).array()


def test_element_types_by_any_name():
    assert {element_code(name) for name in ("float", "FLOAT32", np.float32, 1)} == {
        TensorProto.FLOAT
    }
    with pytest.raises(wb.WorkbenchError, match="Did you mean 'float32'"):
        element_code("flaot32")


def test_the_reason_for_missing_data_stays_text():
    proto = numpy_helper.from_array(np.float32([1]))
    proto.external_data.add(key=UNREADABLE, value="gone\x1b[2J")
    with pytest.raises(wb.WorkbenchError) as raised:
        Tensor(proto).array()
    assert str(raised.value) == r"gone\x1b[2J"
