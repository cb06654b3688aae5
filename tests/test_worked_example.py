"""The listings of docs/architecture.md. With RLXC_TEST_REWRITE=1 in the environment, this rewrites them."""

import os
import re

from harness import ROOT, normal, parse

PAGE = ROOT / "docs/architecture.md"
MODEL = parse(
    "g (float[1024, 256] x) => (float[] y) { product = MatMul(x, w)  biased = Add(product, b)  y = Relu(biased) }",
    w=normal(256, 1024),
    b=normal(1024),
)
# For each line that a listing shows, a pattern that it is the next to match.
DESCRIPTOR = ["^workgroup", "^@left", "^@right", "= for ", "async_wait", "barrier", "= load @", "async_copy"]
DESCRIPTOR += ["load_matrices @left", "load_matrices @right", "multiply_matrices", "f16x. = cast", "store @left"]
DESCRIPTOR += [r"^  }", "= load @", "f32.* = add", "= less", "= select", "store @"]
PTX = [r"^\$L", "wait_group", "bar.sync", "cp.async.c", "ldmatrix", "ldmatrix.*trans", "mma.sync", "bra ", "ld.global"]
PTX += [r"add\S*f32", "setp", "selp", "st.global"]


def excerpt(text, patterns):
    lines, shown, last = text.splitlines(), [], -1
    for pattern in patterns:
        at = next(at for at in range(last + 1, len(lines)) if re.search(pattern, lines[at]))
        if shown and at > last + 1:
            shown.append(max(re.match(" *", lines[n])[0] for n in (last, at)) + "...")
        shown.append(re.sub(r"\{(%\w+), [^}]*, (%\w+)\}", r"{\1 .. \2}", lines[at]))
        last = at
    return "\n".join(shown)


def listings(rlxc):
    def emit(stage):
        return rlxc(rlxc.save(MODEL), "--target=cuda", "--arch=sm_80", "--precision=f16", f"--emit={stage}")

    def matmul(stage):
        return re.split(r"^(?:#|//) matmul.*\n", emit(stage), flags=re.M)[1]

    passes = dict(re.findall(r"^# (.*)\n((?:[^#\n].*\n)*)", emit("passes"), re.M))
    source, *_, last = (
        [line for line in text.splitlines() if line.startswith("%")]
        for name, text in passes.items()
        if name != "groups"
    )
    return [
        "\n".join(source),
        "\n".join(line for line in last if re.search("= (cast|matmul) ", line)),
        passes["groups"].strip(),
        emit("plan").partition("\n")[2].strip(),
        excerpt(matmul("kernels"), DESCRIPTOR),
        excerpt(matmul("source"), PTX),
    ]


def test_the_listings_are_what_the_compiler_prints(rlxc):
    parts = re.split(r"(?<=```text\n)(.*?)(?=\n```)", PAGE.read_text(), flags=re.S)
    fresh = listings(rlxc)
    if os.environ.get("RLXC_TEST_REWRITE"):
        parts[1::2] = fresh
        PAGE.write_text("".join(parts))
    assert parts[1::2] == fresh, "run this test with RLXC_TEST_REWRITE=1, and reread the text around the listings"
