import weakref

import workbench as wb
from workbench.engine.builder.change_builder import ChangeBuilder
from workbench.engine.builder.emitter import emitter_of
from workbench.engine.editing.editor import Editor
from workbench.engine.support.gc_pause import without_garbage_collection


def relu_in_a_scope():
    b = wb.Builder()
    graph = b.build(b.Relu(b.input("x", [2]), name="block/Relu"))
    return Editor(graph), graph.nodes[0]


def test_new_nodes_get_fresh_names_in_the_scope_of_the_old_one():
    editor, node = relu_in_a_scope()
    b = ChangeBuilder(editor, node)
    b.Relu(b.wire(node.inputs[0]) * 2)
    assert [made.name for made in b.nodes] == ["block/Mul", "block/Relu_1"]
    assert (b.node_name("Mul"), b.value_name("x")) == ("block/Mul_1", "x_1")


def test_a_subclass_can_name_the_nodes():
    class Shouting(ChangeBuilder):
        def node_name(self, wanted):
            return wanted.upper()

    editor, node = relu_in_a_scope()
    assert Shouting(editor).Neg(node.output).name == "NEG"


def test_a_new_header_goes_into_the_change():
    editor, node = relu_in_a_scope()
    b = ChangeBuilder(editor, node)
    assert b.header is editor.header and b.opset == 24
    b.header = b.header.with_domain("example", 2)
    assert b.change("").header.opsets == {"": 24, "example": 2}


def test_it_is_freed_while_the_collector_is_off():
    editor, node = relu_in_a_scope()
    with without_garbage_collection():
        b = ChangeBuilder(editor, node)
        b.change("", {node.output: b.wire(node.inputs[0]) + 1})
        emitter = weakref.ref(emitter_of(b))
        del b
        assert emitter() is None
