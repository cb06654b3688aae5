"""Runs ONNX's node tests, and writes docs/operators.md from the results and the importer's tables.

PYTHONPATH=build/python .venv/bin/python scripts/onnx_suite.py --write
"""

from __future__ import annotations

import argparse
import os
import re
import sys
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import rlxc
import rlxc.backend
from onnx.backend.test.case.node import collect_testcases

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs/operators.md"

# The limits that docs/onnx.md states, as a pattern in the message and a summary. Any other refusal is a failure.
LIMITS = {
    r"sampling_ratio above 0": "the data decide an amount of work",
    r"structure is known when compiling|not a tensor of known rank": "a structure or a rank that a run decides",
    r"works on text|element type 8 ": "text",
    r"decodes images": "image decoding",
    r"for training|training_mode off": "training",
    r"operators that rlxc does not support": "other operators",
    r"ONNX element type": "other element types",
    r"only known when the model runs": "a rank or an attribute that is decided at run time",
    r"floats to take the mean of": "a scatter's mean of integers",
    r"it uses opset": "opsets below 7",
}

# The cases that give other numbers, by a pattern for their names, and why.
DIFFERENCES = {
    r"bernoulli.*|training_dropout(_default)?(_mask)?": "The expected values come from NumPy's random generator.",
    r"attention_4d_(causal_)?fp16(_expanded)?": (
        "The expected values are rounded to f16 at every step. One or two lie two steps of f16 from rlxc's."
    ),
    r"averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": (
        "The test counts the part of a window that lies beyond even the padding. ONNX Runtime and rlxc do not."
    ),
    r"cast(like)?_FLOAT(16)?_to_U?INT[24](_expanded)?": (
        "A float beyond an integer's range is undefined. rlxc wraps it, as onnx 1.21 expects; later tests expect 0."
    ),
    r"dft_inverse(_opset19)?": "The test expects a rounding error of 1.9e-7 where rlxc gives the true 0.",
    r"logsoftmax_small_log_probability_.*_expanded.*": "The expanded form adds the answer to 1, which swamps it.",
    r"maxunpool_export_with_output_shape": (
        "The indices count in the given output shape, as in ONNX Runtime. The test counts them in the inferred one."
    ),
    r"resize_downsample_scales_(cubic|linear)_align_corners": (
        "The corners of the actual output are aligned, as in ONNX Runtime. The test uses its size before rounding."
    ),
}
OLDER_DIFFERENCES = {
    r"attention_.*_qk_matmul_(bias.*|softcap)(?<!_expanded)": (
        "onnx 1.21 adds the mask before the softcap, and numbers the score outputs so. rlxc follows onnx 1.24."
    ),
    r"qlinearmatmul_[23]D_int8_float(16|32)": "The results saturate, as in the specification. onnx 1.21 wraps them.",
}


@dataclass
class Case:
    name: str
    model: onnx.ModelProto
    inputs: list[Any]
    expected: list[Any]
    rtol: float = 1e-3
    atol: float = 1e-7


@dataclass
class Result:
    case: Case
    verdict: str  # passed, refused, differs or, where no reason is known, failed.
    reason: str = ""


def installed_cases() -> list[Case]:
    with warnings.catch_warnings(action="ignore"):
        found = collect_testcases(None)
    return [Case(c.name, c.model, c.data_sets[0][0], c.data_sets[0][1], c.rtol, c.atol) for c in found]


def stored_cases(folder: Path) -> Iterator[Case]:
    """Those of an onnx package that ships them as files."""

    def parse(data: bytes, info: onnx.ValueInfoProto) -> Any:
        if info.type.HasField("sequence_type"):
            return onnx.numpy_helper.to_list(onnx.SequenceProto.FromString(data))
        if info.type.HasField("optional_type"):
            return onnx.numpy_helper.to_optional(onnx.OptionalProto.FromString(data))
        return onnx.TensorProto.FromString(data)

    def load(case: Path, role: str, infos: Iterable[onnx.ValueInfoProto]) -> list[Any]:
        return [parse((case / f"test_data_set_0/{role}_{i}.pb").read_bytes(), info) for i, info in enumerate(infos)]

    for case in sorted((folder / "onnx/backend/test/data/node").iterdir()):
        model = onnx.load(case / "model.onnx")
        yield Case(case.name, model, load(case, "input", model.graph.input), load(case, "output", model.graph.output))


def compare(case: Case, got: Any, want: Any) -> None:
    if want is None or isinstance(want, list):
        np.testing.assert_equal((type(got), len(got or [])), (type(want), len(want or [])))
        for pair in zip(got or [], want or [], strict=True):
            compare(case, *pair)
        return
    want = onnx.numpy_helper.to_array(want) if isinstance(want, onnx.TensorProto) else np.asarray(want)
    np.testing.assert_equal((got.dtype, got.shape), (want.dtype, want.shape))
    if "float" not in want.dtype.name:
        np.testing.assert_array_equal(got, want)
        return
    # ONNX's own runner allows bf16 two steps of its precision too.
    rtol = max(case.rtol, 2**-6) if want.dtype.name == "bfloat16" else case.rtol
    np.testing.assert_allclose(got.astype(float), want.astype(float), rtol=rtol, atol=case.atol)


def run(case: Case, differences: Mapping[str, str] = DIFFERENCES) -> Result:
    """On the target that RLXC_TARGET names."""
    try:
        outputs = rlxc.backend.run_model(case.model, case.inputs)
        for got, want in zip(outputs, case.expected, strict=True):
            compare(case, got, want)
    except rlxc.Error as error:
        limit = next((summary for pattern, summary in LIMITS.items() if re.search(pattern, str(error))), None)
        return Result(case, "refused", limit) if limit else Result(case, "failed", str(error))
    except AssertionError as error:
        cause = next((why for names, why in differences.items() if re.fullmatch(f"test_({names})", case.name)), None)
        return Result(case, "differs", cause) if cause else Result(case, "failed", str(error))
    return Result(case, "passed")


def operator_families() -> dict[str, list[str]]:
    """From the table at the end of each of the importer's files."""
    return {
        path.name.removesuffix("_operators.cpp"): re.findall(
            r'\{"([\w.]+)",\s+[^"\s]', path.read_text().split("_operators() {")[1]
        )
        for path in sorted((ROOT / "compiler/frontend/onnx").glob("*_operators.cpp"))
    }


def table(heading: str, rows: Iterable[Iterable[object]]) -> str:
    lines = ["| " + " | ".join(map(str, row)) + " |" for row in rows]
    return "\n".join([f"| {heading} |", "|---" * (heading.count("|") + 1) + "|", *lines])


def page(results: list[Result], version: str) -> str:
    tests: dict[str, list[bool]] = defaultdict(list)
    differing: dict[str, list[str]] = defaultdict(list)
    for result in results:
        if len(nodes := result.case.model.graph.node) == 1:
            tests[nodes[0].op_type].append(result.verdict == "passed")
        if result.verdict == "differs":
            differing[result.reason].append(f"`{result.case.name.removeprefix('test_')}`")

    def entry(name: str) -> str:
        return f"`{name}`" + (f" {sum(tests[name])}/{len(tests[name])}" if tests[name] else "")

    families = operator_families()
    counts = Counter(result.verdict for result in results)
    refusals = Counter(result.reason for result in results if result.verdict == "refused")
    return f"""# ONNX operators

rlxc imports these {sum(map(len, families.values()))} operators for every target. [onnx.md](onnx.md) has their limits.
`scripts/onnx_suite.py` writes this page.

Of the {len(results)} node tests of onnx {version}, {counts["passed"]} pass on the CPU at ONNX's own tolerances,
{counts["refused"]} are refused, and {counts["differs"]} give other numbers. They run through `rlxc.backend`, which
compiles a model for the values of any input that decides a rank, an axis or an attribute.

## Supported

The figures are the operator's own tests that pass, and all of them.

{table("family | operators", ((family, ", ".join(map(entry, names))) for family, names in families.items()))}

## Refused tests

{table("reason | tests", refusals.most_common())}

## Tests that give other numbers

{table("tests | cause", ((" ".join(names), cause) for cause, names in differing.items()))}
"""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--onnx", type=Path, help="a folder with another onnx package, whose tests to run")
    parser.add_argument("--target", default="cpu")
    only = parser.add_mutually_exclusive_group()
    only.add_argument("--match", default="", help="a pattern for the names of the tests to run")
    only.add_argument("--write", action="store_true", help=f"write {PAGE.relative_to(ROOT)}")
    options = parser.parse_args()
    os.environ["RLXC_TARGET"] = options.target
    differences = DIFFERENCES | OLDER_DIFFERENCES if options.onnx else DIFFERENCES
    results = []
    for case in stored_cases(options.onnx) if options.onnx else installed_cases():
        if re.search(options.match, case.name):
            results.append(result := run(case, differences))
            if result.verdict != "passed":
                print(f"{case.name}: {result.verdict}: {' '.join(result.reason.split())}", flush=True)
    counts = Counter(result.verdict for result in results)
    print(", ".join(f"{count} {verdict}" for verdict, count in counts.most_common()))
    if options.write and not counts["failed"]:
        package = next(options.onnx.glob("onnx-*.dist-info")).stem if options.onnx else onnx.__version__
        PAGE.write_text(page(results, package.removeprefix("onnx-")))
    return 1 if counts["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
