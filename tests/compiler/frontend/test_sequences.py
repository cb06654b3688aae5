"""Sequences within a model. ONNX's own tests cover them as inputs and outputs."""

import numpy as np
import pytest
from harness import assert_close, normal, parse
from rlxc import InputError, ModelError, compile
from test_control_flow import check

pytestmark = pytest.mark.usefixtures("private_cache")


def growing(trips):
    return parse(f"""g (float[n] x, int64 given) => (float[k, n] y) {{
      empty = SequenceEmpty()
      fixed = Constant<value_int = 20>()
      rows = Loop({trips}, , empty) <body = b (int64 i, bool c, seq(float[n]) before)
          => (bool on, seq(float[n]) after) {{
        on = Identity(c)
        step = Cast<to = 1>(i)
        row = Mul(x, step)
        after = SequenceInsert(before, row) }}>
      y = ConcatFromSequence<axis = 0, new_axis = 1>(rows) }}""")


def test_a_loop_grows_a_sequence_only_if_its_trips_are_known():
    check(growing("fixed"), (normal(3), 0), (normal(5), 0))
    with pytest.raises(ModelError, match="structure is known when compiling"):
        compile(growing("given"), "cpu")


def test_a_sequence_passes_through_a_branch_and_a_run_picks_from_it():
    model = parse("""g (float[n, 3] x, bool c, int64 i) => (float[n] y, float[n, 2] rest) {
      parts = SplitToSequence<axis = 1, keepdims = 0>(x)
      chosen = If(c) <
        then_branch = a () => (seq(float[n]) s) { s = Identity(parts) },
        else_branch = b () => (seq(float[n]) s) {
          s = SequenceMap(parts) <body = m (float[n] p) => (float[n] q) { q = Neg(p) }> }>
      y = SequenceAt(chosen, i)
      first = Constant<value_int = -3>()
      others = SequenceErase(chosen, first)
      rest = ConcatFromSequence<axis = -1, new_axis = 1>(others) }""")
    compiled = check(model, (normal(4, 3), True, 1), (normal(2, 3), False, -1))
    with pytest.raises(InputError, match="3 entries"):
        compiled.run({"x": normal(4, 3), "c": np.array(True), "i": np.array(3)})


def test_a_sequence_is_output_tensor_by_tensor():
    model = parse("g (float[5] x) => (seq(float[]) y) { two = Constant<value_int = 2>() y = SplitToSequence(x, two) }")
    outputs = compile(model, "cpu").run({"x": normal(5)})
    assert list(outputs) == ["y.0", "y.1", "y.2"]
    assert_close(np.concatenate(list(outputs.values())), normal(5), 0)


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("y = Clip(x, s)", "it needs tensors; its inputs are f32.n., a sequence"),
        ("two = Constant<value_int = 2>() y = SequenceAt(s, two)", "a position within its 2 tensors"),
        ("y = SequenceLength(x)", "a sequence as input 0"),
        ("y = SplitToSequence(x)", "a number of parts that is known"),
        ("o = Optional() y = OptionalGetElement(o)", "an optional that is not empty"),
    ],
)
def test_a_wrong_use_is_refused(nodes, message):
    with pytest.raises(ModelError, match=message):
        compile(parse(f"g (float[n] x) => (float[n] y) {{ s = SequenceConstruct(x, x) {nodes} }}"), "cpu")
