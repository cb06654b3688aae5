"""Random operators draw anew for each node, run and trip. A seed fixes the whole sequence of runs."""

import os

import numpy as np
import pytest
from harness import normal, parse
from rlxc import compile

HALVES = {"x": np.full((1, 64), 0.5, np.float32)}
STEPS = {
    "a": "RandomNormal<shape = [64]{}>()",
    "b": "RandomUniform<shape = [64]{}>()",
    "c": "RandomNormalLike<dtype = 1{}>(x)",
    "d": "RandomUniformLike<dtype = 1{}>(x)",
    "e": "Bernoulli<dtype = 1{}>(x)",
    "f": "Multinomial<sample_size = 64{}>(x)",
}


def every_operator(is_seeded=False):
    body = " ".join(f"{name} = {step.format(', seed = 7.0' * is_seeded)}" for name, step in STEPS.items())
    outputs = ", ".join(f"float[] {name}" for name in (*STEPS, "h"))
    text = f"""g (float[1, 64] x) => ({outputs}) {{ {body} h = Dropout{"<seed = 7>" * is_seeded}(x, "", on) }}"""
    return parse(text, on=np.array(True))


def all_differ(*runs):
    return all(len({array.tobytes() for array in arrays}) == len(runs) for arrays in zip(*runs, strict=True))


def test_without_a_seed_every_run_differs(target):
    first, second = (compile(every_operator(), target, fallback=False) for _ in range(2))
    assert all_differ(*(model.run(HALVES).values() for model in (first, first, first, second)))


def test_a_seed_fixes_the_sequence_on_every_target(target):
    models = compile(every_operator(True), target, fallback=False), compile(every_operator(True), "cpu")
    runs, again = ([list(model.run(HALVES).values()) for _ in range(3)] for model in models)
    assert all_differ(*runs)
    for run, other in zip(runs, again, strict=True):
        for got, want in zip(run, other, strict=True):
            np.testing.assert_allclose(got, want, atol=1e-5)


def test_two_calls_of_one_function_differ(private_cache):
    text = """g (float[1, 64] x) => (float[] a, float[] b) { a = local.noise(x)  b = local.noise(x) }
        <domain: "local", opset_import: ["": 18]> noise (x) => (y) { y = RandomUniformLike(x) }"""
    model = parse(text)
    for node in model.graph.node:
        node.name = "same"
    assert all_differ(*([y] for y in compile(model, "cpu").run(HALVES).values()))


@pytest.mark.parametrize("seed", ["", ", seed = 1.0"])
def test_every_trip_of_nested_loops_differs(target, seed):
    text = f"""g (int64 n, float[2, 1] x) => (float[] y) {{
        y = Loop(n, "") <body = outer (int64 i, bool go) => (bool on, float[] rows) {{ on = Identity(go)
        rows = Scan(x) <num_scan_inputs = 1, body = middle (float[1] item) => (float[] some) {{
        some = Loop(n, "") <body = inner (int64 j, bool more) => (bool still, float[4] r) {{
        still = Identity(more)  r = RandomUniform<shape = [4]{seed}>() }}> }}> }}> }}"""
    model = compile(parse(text), target, fallback=False)
    draws = [model.run({"n": np.array(3), "x": normal(2, 1)})["y"].reshape(-1, 4) for _ in range(2)]
    assert len(np.unique(np.concatenate(draws), axis=0)) == 2 * 3 * 2 * 3


def test_dropout_keeps_and_scales_its_share_only_in_training(target):
    text = "g (float[n] x, float ratio, bool on) => (float[] y, bool[] mask) { y, mask = Dropout(x, ratio, on) }"
    model, x = compile(parse(text), target, fallback=False), normal(4000)
    y, mask = model.run({"x": x, "ratio": np.array(0.75, "f"), "on": np.array(True)}).values()
    assert abs(mask.mean() - 0.25) < 0.05
    np.testing.assert_allclose(y, x * mask * 4, rtol=1e-6)
    y, mask = model.run({"x": x, "ratio": np.array(0.75, "f"), "on": np.array(False)}).values()
    assert mask.all() and np.array_equal(y, x)


def test_a_run_that_starts_over_keeps_its_draw(private_cache):
    text = """g (float[3] x) => (int64[] found, float[] flags) {
        flags = Bernoulli(x)  all = NonZero(flags)  found = Squeeze(all) }"""
    model = compile(parse(text), "cpu")
    for _ in range(50):
        found, flags = model.run({"x": np.float32([0.4] * 3)}).values()
        np.testing.assert_array_equal(found, np.flatnonzero(flags).squeeze(), strict=True)


def test_gradients_are_those_of_the_last_draw(private_cache):
    text = """g (float[1, 64] x) => (float[] y) { y = Dropout(x, "", on) }"""
    model = compile(parse(text, on=np.array(True)), "cpu", mode="backward")
    for _ in range(2):
        y = model.run(HALVES)["y"]
        np.testing.assert_array_equal(model.run(HALVES | {"y.grad": HALVES["x"]}, "backward")["x.grad"], y)


def test_processes_and_their_children_differ(rlxc, private_cache):
    rlxc(rlxc.save(every_operator()), "-o", "model.rlxp")
    assert all_differ(rlxc.run("model.rlxp", HALVES), rlxc.run("model.rlxp", HALVES))
    model, (reader, writer) = compile(rlxc.folder / "model.rlxp", "cpu", threads=1), os.pipe()
    model.run(HALVES)
    if (child := os.fork()) == 0:
        try:
            os.write(writer, model.run(HALVES)["a"].tobytes())
        finally:
            os._exit(0)
    os.close(writer)
    theirs = np.frombuffer(os.read(reader, 256), np.float32)
    os.close(reader), os.waitpid(child, 0)
    assert np.all(theirs != model.run(HALVES)["a"])


@pytest.mark.parametrize("is_seeded", [False, True])
def test_check_and_tune_compare_like_with_like(rlxc, is_seeded):
    path, feeds = rlxc.save(every_operator(is_seeded)), rlxc.feed(HALVES)
    assert rlxc.json("check", path, *feeds)["ok"]
    tuned = rlxc.json("tune", path, *feeds, "--budget=2")
    assert tuned["dropped"] == 0
