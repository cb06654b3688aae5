"""ONNX's own node tests. A case passes, is refused for a stated limit, or differs for a stated cause."""

import os
import random
import re

import onnx
import onnx_suite
import pytest


@pytest.fixture(scope="module")
def cases():
    return onnx_suite.installed_cases()


def verdicts(cases):
    results = [onnx_suite.run(case) for case in cases]
    assert [f"{result.case.name}: {result.reason}" for result in results if result.verdict == "failed"] == []
    return {result.case.name: result.verdict for result in results}


def test_the_cpu_refuses_as_many_as_the_page_says(cases, in_process):
    """All the others pass, but for the few that differ for a stated cause."""
    in_process("cpu")
    refused, page = list(verdicts(cases).values()).count("refused"), onnx_suite.PAGE.read_text()
    assert f"Of the {len(cases)} node tests of onnx {onnx.__version__}, " in page
    assert f"\n{refused} are refused" in page


def test_the_readme_repeats_the_page():
    (headline,) = re.findall(r"Of the \d+ node tests .* pass on the CPU", onnx_suite.PAGE.read_text())
    assert headline in (onnx_suite.ROOT / "README.md").read_text()


@pytest.mark.parametrize(("target", "count"), [("cuda", 60), ("vulkan", 24)])
def test_a_gpu_gives_the_verdicts_of_the_cpu(cases, in_process, target, count):
    sample = random.Random(int(os.environ.get("RLXC_TEST_SEED", 0))).sample(sorted(cases, key=lambda c: c.name), count)
    in_process("cpu")
    expected = verdicts(sample)
    in_process(target)
    assert verdicts(sample) == expected


def test_the_page_lists_every_operator():
    supported = onnx_suite.PAGE.read_text().split("## ")[1]
    names = [name for family in onnx_suite.operator_families().values() for name in family]
    assert re.findall(r"`([\w.]+)`", supported) == names
