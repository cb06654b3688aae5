"""rlxc.Kernel, and the examples in docs/custom-kernels.md."""

import os
import re
import subprocess
import sys

import numpy as np
import pytest
from harness import ROOT, parse
from rlxc import InputError, Kernel, ModelError, compile

# On top of the manual's Python, with the target made the default.
PREAMBLE = """
import functools, rlxc, sys
rlxc.compile, rlxc.load = (functools.partial(f, target=sys.argv[1], fallback=False) for f in (rlxc.compile, rlxc.load))
"""
HISTOGRAM = """
h = rlxc.Kernel("com.example.Histogram")
data, bins = h.input("values", "i32", ["n"]), h.attribute("bins", "i32", 7)
counts = h.output("counts", "i32", ["bins"])
h.launch(["n"], [64])
with h.when(h.global_id(0) < h.extent("n")):
    counts.atomic("add", data[h.global_id(0)], 1)
alone = rlxc.compile(h)
assert alone.target == sys.argv[1]
for size in 1000, 1000, 65, 0:
    assert (alone.run({"values": values[:size]})["counts"] == np.bincount(values[:size], minlength=7)).all()
assert (rlxc.compile(graph, kernels=[h, k]).run({"values": values})["at_most"] == at_most).all()
"""


def examples(language):
    return "".join(re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs/custom-kernels.md").read_text(), re.DOTALL))


def call(rlxc, *command):
    (rlxc.folder / "histogram.rlxk").write_text(examples("rlxk"))
    path = {"PATH": f"{ROOT / 'build/bin'}:{os.environ['PATH']}"}
    subprocess.run(command, cwd=rlxc.folder, env=os.environ | rlxc.environment | path, check=True)


@pytest.mark.parametrize("target", ["cpu", "cuda", "vulkan"])
def test_the_manuals_python(rlxc, target):
    rlxc.use(target)
    call(rlxc, sys.executable, "-c", PREAMBLE + examples("python") + HISTOGRAM, target)


def test_the_manuals_commands(rlxc):
    np.save(rlxc.folder / "values.npy", values := np.arange(-5, 500, dtype=np.int32) // 2)
    rlxc.save(parse("g (int32[n] values) => (int32[200] y) { y = com.example.Histogram <bins = 200> (values) }"))
    call(rlxc, "sh", "-ec", examples("sh"))
    assert np.load(rlxc.folder / "counts.npz")["counts"].tolist() == [2] * 10
    assert rlxc.outputs()[0].tolist() == np.bincount(values[values >= 0])[:200].tolist()


def test_the_manuals_cpp(rlxc):
    (rlxc.folder / "scale.cpp").write_text(examples("cpp"))
    library = [f"-L{ROOT}/build/lib", f"-Wl,-rpath,{ROOT}/build/lib", "-lrlxc"]
    call(rlxc, "c++", "-std=c++17", "-Wall", "-Wextra", "-Werror", f"-I{ROOT}/include", "scale.cpp", *library)
    call(rlxc, "./a.out")


def start():
    k = Kernel("k")
    k.launch(["n"], [4])
    return k, k.input("x", "i32", ["n"]), k.output("y", "i32", ["n"]), k.global_id(0)


def test_variables_branches_and_functions():
    k, x, y, i = start()

    @k.function("i32", "i32")
    def mix(a, b):
        return (100 - a) * np.int32(2) + (~b & 7) - -b

    a, b = k.var(x[i]), k.var(1)
    old = a.get()
    a.set(b)
    b.set(old)
    with k.when(b % 2 != 0):
        a <<= 3
    with k.otherwise():
        a -= b
    with k.when(b > 4):
        k.return_()
    y[i] = mix(a, b)
    values = np.arange(7, dtype=np.int32)
    expected = (100 - np.where(values % 2, 8, 1 - values)) * 2 + (~values & 7) + values
    assert compile(k).run({"x": values})["y"].tolist() == np.where(values > 4, 0, expected).tolist()


def test_an_error_gives_the_line_of_python():
    k, x, y, i = start()
    line = sys._getframe().f_lineno + 1
    y[i] = x[i] * 0.5
    with pytest.raises(ModelError, match=rf"{re.escape(__file__)}:{line}: .* is not a value of i32\n  Fix: "):
        compile(k)


def test_misuse_is_refused():
    k, _, y, i = start()
    for misuse in (
        lambda: bool(i < 1),
        lambda: i + start()[3],
        lambda: y[0, 1],
        lambda: k.input("a: f32[] input b", "f32", []),
        lambda: k.output("z", "f32", "n"),
        lambda: Kernel('a" name "b'),
        lambda: Kernel("unlaunched").text(),
        lambda: compile(k, kernels=[k]),
    ):
        with pytest.raises(InputError, match="Fix: "):
            misuse()
    with pytest.raises(ModelError, match="cannot read"):
        compile(b"", kernels=["absent.rlxk"])
