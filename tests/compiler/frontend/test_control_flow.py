"""Branches, loops and shapes that the data decide. One compilation must serve every set of inputs, in any order."""

import re

import ml_dtypes
import numpy as np
import onnxruntime
import pytest
from harness import assert_close, normal, parse
from rlxc import InputError, ModelError, compile

TARGETS = ["cpu", "cuda", "vulkan"]
pytestmark = pytest.mark.usefixtures("private_cache")


def ints(*values):
    return np.array(values, np.int64)


def check(model, *runs, target="cpu"):
    """Runs them all twice, so that the second time replays what the first recorded."""
    peer = onnxruntime.InferenceSession(model.SerializeToString())
    compiled = compile(model, target, fallback=False)
    for values in runs * 2:
        feeds = {port.name: np.asarray(x) for port, x in zip(peer.get_inputs(), values, strict=True)}
        for got, want in zip(compiled.run(feeds).values(), peer.run(None, feeds), strict=True):
            assert_close(got, want, 1e-5 if want.dtype.kind == "f" else 0)
    return compiled


BRANCH = parse(
    """g (bool c, float[n, 4] x, float[m, 4] past) => (float[k, 4] y, float[k, 4] z) {
      shared = Tanh(x)
      kept, z = If(c) <
        then_branch = a () => (float[] u, float[] v) { u = Add(shared, past) v = MatMul(u, w) },
        else_branch = b () => (float[] u, float[] v) { u = Concat<axis = 0>(past, shared) v = MatMul(u, w) }>
      y = Mul(kept, z) }""",
    w=normal(4, 4),
)


def test_only_the_branch_that_is_taken_runs_and_needs_its_shapes(target):
    runs = [
        (True, normal(3, 4), normal(3, 4) + 1),
        (False, normal(3, 4), normal(90, 4)),
        (False, normal(1, 4), normal(0, 4)),
    ]
    compiled = check(BRANCH, *runs, target=target)
    with pytest.raises(InputError, match="broadcast extents"):
        compiled.run({"c": np.array(True), "x": normal(3, 4), "past": normal(2, 4)})


def test_branches_share_a_packed_weight(rlxc):
    assert rlxc(rlxc.save(BRANCH), "--emit=graph").count("= pack ") == 1


# It stops at a limit or when its sum grows large. `a` and `b` swap, `history` grows, and `row` is collected.
WHILE = parse(
    """g (int64 most, bool go, float limit, float[n] x)
        => (float[n] a, float[n] b, float[k] history, float[t, n] rows) {
      one = Constant<value_float = 1.0>()
      next = Add(x, one)
      a, b, history, rows = Loop(most, go, x, next, x) <body = b (int64 i, bool c, float[] p, float[] q, float[] h)
          => (bool on, float[] p2, float[] q2, float[] h2, float[] row) {
        p2 = Identity(q)
        q2 = Identity(p)
        step = Cast<to = 1>(i)
        row = Mul(p, step)
        h2 = Concat<axis = 0>(h, row)
        total = ReduceL1<keepdims = 0>(h2)
        on = Less(total, limit) }> }"""
)


def test_a_loop_that_stops_on_its_data_carries_and_collects(target):
    runs = [(2**63 - 1, True, np.float32(3000), normal(5)), (3, True, np.float32(1e9), normal(2))]
    check(WHILE, *runs, (1, True, np.float32(0), normal(9)), target=target)


SCATTERS = {
    "alone": ("w = ScatterND(v, place, row) t = Identity(s)", True),
    "after a read": ("old = Gather(v, first) new = Add(old, row) w = ScatterND(v, place, new) t = Identity(s)", True),
    "adding": ('p = Expand(i, line) w = ScatterElements<reduction = "add">(v, p, row) t = Identity(s)', True),
    "before a read": ("w = ScatterND(v, place, row) old = Gather(v, i) t = Add(s, old)", False),
    "with a read that is fused later": ("old = Gather(v, i) w = ScatterND(v, place, row) t = Add(s, old)", False),
    "of its own rows": ("w = ScatterND(v, reversed, v) t = Identity(s)", False),
    "and a read of the result": ("w = ScatterND(v, place, row) new = Gather(w, first) t = Add(s, new)", False),
}


@pytest.mark.parametrize(("body", "is_in_place"), SCATTERS.values(), ids=list(SCATTERS))
def test_a_loop_scatters_in_place_unless_the_old_value_is_needed(rlxc, body, is_in_place, target):
    model = parse(
        f"""g (int64 count, float[6, 9] x, float[1, 9] row) => (float[6, 9] y, float[1, 9] sum, float[6, 9] kept) {{
          y, sum = Loop(count, "", x, row) <body = body (int64 i, bool c, float[6, 9] v, float[1, 9] s)
              => (bool d, float[6, 9] w, float[1, 9] t) {{ d = Identity(c) place = Reshape(i, one) {body} }}>
          kept = Neg(x)
        }}""",
        **{"one": ints(1, 1), "line": ints(1, 9), "first": ints(0), "reversed": ints(5, 4, 3, 2, 1, 0)[:, None]},
    )
    check(model, *((count, normal(6, 9) + count, normal(1, 9)) for count in (5, 0, 1, 6)), target=target)
    scatter = re.search(r"(%\d+) = scatter_\d+", plan := rlxc(rlxc.save(model), "--target=cpu", "--emit=plan"))
    assert (f"output y {scatter[1]}\n" in plan) == is_in_place


def test_a_loop_may_make_no_trip():
    for most, go in [(0, True), (-3, True), (5, False)]:
        feeds = {"most": np.int64(most), "go": np.array(go), "limit": np.float32(9), "x": normal(3)}
        a, b, history, rows = compile(WHILE, "cpu").run(feeds).values()
        np.testing.assert_array_equal([a, b - 1, history], [normal(3), normal(3) + 1 - 1, normal(3)])
        assert rows.shape == (0, 3)


NESTED = parse(
    """g (int64 count, float[n] x) => (float[n] y, float[t, 1, j] seen) {
      two = Constant<value_int = 2>()
      zero = Constant<value_float = 0.0>()
      scaled = Sigmoid(x)
      y, seen = Loop(count, "", x) <body = outer (int64 i, bool c, float[] a) => (bool on, float[] a2, float[] row) {
        on = Identity(c)
        inner = Loop(i, "", a) <body = inner (int64 j, bool d, float[] b) => (bool more, float[] b2) {
          more = Identity(d)
          b2 = Add(b, scaled) }>
        rest = Mod(i, two)
        odd = Cast<to = 9>(rest)
        a2 = If(odd) <then_branch = t () => (float[] u) { u = Cos(inner) },
                      else_branch = e () => (float[] u) { u = Neg(a) }>
        positive = Greater(x, zero)
        places = NonZero(positive)
        row = Gather(a2, places) }> }"""
)


def test_loops_branches_and_measures_nest(target):
    check(NESTED, (5, normal(7)), (19, normal(3)), target=target)


def test_short_loops_within_loops_are_not_all_unrolled(rlxc):
    body = "u = Add(v0, step) w0 = Sin(u)"
    for i in range(4):
        body = f"""w{i + 1} = Loop(trips, "", v{i + 1}) <body = b{i} (int64 i{i}, bool c{i}, float[3] v{i})
            => (bool d{i}, float[3] w{i}) {{ d{i} = Identity(c{i}) {body} }}>"""
    model = parse(f"g (float[3] v4) => (float[3] w4) {{ {body} }}", trips=np.int64(9), step=np.float32(1.1))
    assert 9 <= rlxc(rlxc.save(model), "--emit=graph").count("= sin ") < 9**4
    check(model, [normal(3)])


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Slice(x, one, back)",
        "y = Slice(x, one, end)",
        "t = Slice(x, back, end) y = Slice(t, one, far)",
        "y = Slice(x, far, one, zero, down)",
        "a = Slice(x, one, end) b = Slice(x, zero, one) y = Concat<axis = 0>(a, b)",
    ],
)
def test_a_long_chain_of_slices_of_a_symbolic_axis(nodes):
    chain = " ".join(re.sub(r"\b([abtx])\b", rf"\g<1>{i}", nodes).replace("y =", f"x{i + 1} =") for i in range(12))
    back = -300 if "t = " in nodes else -2
    bounds = {"zero": 0, "one": 1, "down": -1, "back": back, "far": 200, "end": 2**63 - 1}
    used = {name: ints(value) for name, value in bounds.items() if name in nodes}
    check(parse(f"g (float[n] x0) => (float[m] x12) {{ {chain} }}", **used), *([normal(n)] for n in (400, 37, 5, 1)))


def test_control_flow_survives_graph_text_a_package_and_the_evaluator(rlxc):
    path, feeds = rlxc.save(NESTED), {"count": np.array(4), "x": normal(7)}
    (rlxc.folder / "graph.txt").write_text(rlxc(path, "--emit=graph"))
    rlxc("graph.txt", "--arch=native", "-o", "model.rlxp")
    rlxc.check_against_peer(path, feeds, "model.rlxp")
    rlxc("check", path, *rlxc.feed(feeds))
    assert rlxc.json("bench", "model.rlxp", *rlxc.feed(feeds), "--runs=2")["median_ms"] > 0


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        ("%1 = loop extent=n : i64[] output y %0", "ends within a loop"),
        ("%1 = repeat : i64[] output y %0", "has no loop"),
        ("%1 = loop extent=n : i64[] %2 = neg %0 : i64[n] %3 = repeat : i64[] output y %2", "no value when"),
        ("%1 = loop : i64[] %2 = neg %0 : i64[n] %3 = repeat : i64[] %4 = abs %2 : i64[n] output y %4", "has ended"),
        ("%1 = assign %0 name=v : i64[n] %2 = loop : i64[] %3 = repeat : i64[] output y %0", "no variable 'v'"),
        ("%1 = iota extent=1 : i64[1] %2 = measure %1 starts=[n] : i64[1] output y %0", "an extent of input"),
    ],
)
def test_graph_text_with_broken_control_flow_is_refused(rlxc, nodes, cause):
    text = f"rlxc-graph 1 symbol n 0..9 %0 = input name=x dtype=i64 shape=[n] : i64[n] {nodes} end"
    (rlxc.folder / "graph.txt").write_text(text)
    assert cause in rlxc.fails("graph.txt", "--emit=plan")


def test_a_type_that_depends_on_the_branch_is_refused():
    model = parse("""g (bool c, float[2] x) => (float[] y) { y = If(c) <
      then_branch = a () => (float[] u) { u = Cast<to = 7>(x) },
      else_branch = b () => (float[] u) { u = Neg(x) }> }""")
    with pytest.raises(ModelError, match=r"i64\[2\] and f32\[2\]"):
        compile(model, "cpu")


def test_a_scan_of_any_length():
    model = parse("""g (float[3] start, float[3, n] x) => (float[3] last, float[3, n] y) {
      last, y = Scan(start, x) <num_scan_inputs = 1, scan_input_axes = [1], scan_output_axes = [1],
        scan_input_directions = [1],
        body = b (float[3] s, float[3] e) => (float[3] s2, float[3] o) { s2 = Add(s, e) o = Tanh(s2) }> }""")
    check(model, (normal(3), normal(3, 40)), (normal(3), normal(3, 1)))


def test_an_lstm_of_any_length(target):
    model = parse(
        """g (float[t, b, 3] x, int32[b] n) => (float[] y, float[] h, float[] c) {
          y, h, c = LSTM<hidden_size = 8, direction = "bidirectional">(x, w, r, "", n) }""",
        w=normal(2, 32, 3),
        r=normal(2, 32, 8) / 3,
    )
    check(model, (normal(21, 2, 3), np.int32([21, 4])), (normal(1, 1, 3), np.int32([1])), target=target)


def test_selections_of_many_few_and_no_elements(target):
    model = parse("""g (float[n, m] x, float limit) => (int64[2, k] where, float[k] picked, float[j, m] rows) {
      above = Greater(x, limit)
      where = NonZero(above)
      pairs = Transpose(where)
      picked = GatherND(x, pairs)
      axis = Constant<value_ints = [1]>()
      tops = ReduceMax<keepdims = 0>(x, axis)
      flags = Greater(tops, limit)
      rows = Compress<axis = 0>(x, flags) }""")
    limits = np.float32([1.5, -9, 9])
    check(model, *((normal(37, 9), limit) for limit in limits), (normal(0, 4), limits[0]), target=target)


@pytest.mark.parametrize("attributes", ["sorted = 1", "sorted = 0", "axis = 0", "axis = -1, sorted = 0"])
def test_unique(attributes):
    model = parse(
        f"g (int64[n, m] x) => (int64[] y, int64[] a, int64[] b, int64[] c) {{ y, a, b, c = Unique<{attributes}>(x) }}"
    )
    random = np.random.default_rng(0)
    check(model, *([random.integers(-1, high, shape)] for high, shape in [(1, (40, 3)), (1, (3, 40)), (99, (5, 20))]))


@pytest.mark.parametrize(("target", "centres"), [(name, 0) for name in TARGETS] + [("cpu", 1)], indirect=["target"])
def test_non_max_suppression(target, centres):
    model = parse(f"""g (float[b, n, 4] boxes, float[b, c, n] scores, int64[1] most, float[1] iou, float[1] least)
      => (int64[k, 3] y) {{ y = NonMaxSuppression<center_point_box = {centres}>(boxes, scores, most, iou, least) }}""")
    boxes, scores = np.abs(normal(2, 50, 4)), normal(2, 3, 50)
    cases = [(2**63 - 1, 0.3, 0), (3, 0.5, -9), (0, 0.5, 0), (5, 0.5, 9)]
    runs = [(boxes, scores, ints(most), np.float32([iou]), np.float32([least])) for most, iou, least in cases]
    check(model, *runs, target=target)


@pytest.mark.parametrize(
    ("node", "sizes"),
    [
        ("Reshape(x, s)", [(3, 8), (-1, 2), (0, -1), (24, 1)]),
        ("Expand(x, s)", [(1, 1), (4, 6), (1, 6)]),
        ("Tile(x, s)", [(2, 1), (0, 3)]),
        ("Slice(x, s, ends)", [(0, 0), (-3, 2), (9, -99)]),
        ("Slice(x, ends, s, axes, back)", [(0, 0), (-99, 2), (9, -2)]),
        ("Pad(x, s, , last)", [(2, 1), (-1, 3), (0, -6)]),
        ('Pad<mode = "reflect">(x, s, , last)', [(2, 1), (-1, 3)]),
        ("ConstantOfShape(s)", [(2, 3), (0, 1)]),
    ],
)
def test_an_input_may_decide_a_shape(node, sizes):
    constants = {"ends": ints(3, 2**63 - 1), "axes": ints(0, 1), "back": ints(-1, -2), "last": ints(1)}
    model = parse(f"g (float[n, 6] x, int64[2] s) => (float[] y) {{ y = {node} }}", **constants)
    check(model, *((normal(4, 6), ints(*each)) for each in sizes))


@pytest.mark.parametrize(("name", "dtype"), [("int32", np.int32), ("float", np.float32)])
def test_a_range_from_inputs(name, dtype):
    model = parse(f"g ({name} a, {name} b, {name} d) => ({name}[n] y) {{ y = Range(a, b, d) }}")
    check(model, *np.array([(1, 8, 3), (5, -4, -3), (5, -5, -3), (2, 2, 1), (3, 1, 2)], dtype))


def test_a_negative_size_is_an_error_that_names_its_node():
    model = compile(parse("g (int64[2] s) => (float[] y) { [fill] y = ConstantOfShape(s) }"), "cpu")
    with pytest.raises(InputError, match=r"node 'fill' needs a size from 0 .* -2"):
        model.run({"s": ints(3, -2)})
    assert model.run({"s": ints(3, 2)})["y"].shape == (3, 2)


# Only one branch reads `early`. `joined` is both a result and an operand.
STEP = parse(
    """g (bool c, float[1, 2, p, 4] past, float[1, n, 2, 4] x) => (float[1, 2, k, 4] present, float[1, 2, k, 4] y) {
      early = Exp(x)
      present, y = If(c) <
        then_branch = a () => (joined, v) {
          rows = Transpose<perm = [0, 2, 1, 3]>(x)
          joined = Concat<axis = 2>(past, rows)
          v = MatMul(joined, w) },
        else_branch = b () => (u, v) { u = Transpose<perm = [0, 2, 1, 3]>(early) v = MatMul(u, w) }> }""",
    w=normal(4, 4),
)


def test_a_branch_copies_its_past_once_and_computes_only_what_it_reads(rlxc, target):
    check(STEP, *((c, normal(1, 2, 5, 4), normal(1, 3, 2, 4)) for c in (True, False)), target=target)
    plan = rlxc(rlxc.save(STEP), "--target=cpu", "--emit=plan")
    _, then, _, otherwise, _ = re.split(r"\n  (?:loop|repeat if) .*", plan)
    assert then.count("\n  # ") == 2  # The concat and the product.
    assert "early" in otherwise


@pytest.mark.parametrize(
    ("rounding", "odd_one", "stored"),
    [
        ("float16", 2.0**-24, "f16"),
        ("float16", 1.5 * 2.0**-24, "f32"),
        ("float16", 65536, "f32"),
        ("bfloat16", 2.0**100, "bf16"),
        ("bfloat16", 1 + 2.0**-23, "f32"),
    ],
)
def test_a_decoder_keeps_in_16_bits_the_weights_that_lose_nothing(rlxc, rounding, odd_one, stored):
    w = normal(20, 20).astype(getattr(ml_dtypes, rounding, rounding)).astype(np.float32)
    w[-1, -1] = odd_one
    model = parse(
        """g (float[1, p, 20] past, float[1, n, 20] x) => (float[1, k, 20] present) {
          row = MatMul(x, w) present = Concat<axis = 1>(past, row) }""",
        w=w,
    )
    assert re.findall(r"= pack .* : (\w+)", rlxc(rlxc.save(model), "--target=cpu", "--emit=graph")) == [stored]
    compiled = compile(model, "cpu")
    for x in (np.eye(20, dtype=np.float32)[-1:], np.eye(20, dtype=np.float32)):
        x = x * np.float32(1 + 2.0**-20)  # Which 16 bits would round.
        assert_close(compiled.run({"past": normal(1, 0, 20), "x": x[None]})["present"][0], x @ w, 0)
