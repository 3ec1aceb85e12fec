import workbench as wb
from workbench.engine.ir import index


def test_a_second_asker_never_sees_a_half_made_answer(monkeypatch):
    """Threads share a graph's index. Here the second one asks in the middle of the first's turn."""
    b = wb.Builder()
    x = b.input("x", [2])
    graph = b.build(x * x)
    shared, slots, answers = index.index_of(graph), index.slots, []

    def interrupted(node):
        monkeypatch.undo()
        answers.append(shared.uses(graph.inputs[0]))
        return slots(node)

    monkeypatch.setattr(index, "slots", interrupted)
    answers.append(shared.uses(graph.inputs[0]))
    assert answers == [[(graph.nodes[0], 0), (graph.nodes[0], 1)]] * 2
