"""What the random graphs have found, made small."""

from tests.engine.passes.sketches import model_of, rewritten


def test_a_body_that_hands_on_an_outer_value_can_be_retyped():
    body = """turns, y = Loop(#2, #True, #0) <body = b (int64 i, bool go, int64 n)
        => (bool more, int64 m, float[2] out) {
            more = Identity(go)  m = Add(n, i)  out = Mul(flat, #1.0) }>"""
    model = model_of("float[2] x", f"flat = Reshape(x, #[-1]) {body}", "float[2,2] y")
    assert "Reshape" not in rewritten(model).ops


def test_a_split_size_with_keepdims_0_stays_a_sequence():
    body = "parts = SplitToSequence<axis = 1, keepdims = 0>(x, #1)  y = SequenceAt(parts, #0)"
    assert rewritten(model_of("float[2,3] x", body)).ops == ["SplitToSequence", "SequenceAt"]
