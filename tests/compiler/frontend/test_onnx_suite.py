"""ONNX's own node tests. A case passes, is refused for a stated limit, or differs for a stated cause."""

import datetime
import os
import random
import re

import onnx_suite
import pytest


@pytest.fixture(scope="module")
def cases():
    return onnx_suite.installed_cases()


def run_all(cases):
    results = [onnx_suite.run(case) for case in cases]
    assert [f"{result.case.name}: {result.reason}" for result in results if result.verdict == "failed"] == []
    return sum(result.verdict == "passed" for result in results)


def test_every_case_on_the_cpu(cases, in_process):
    in_process("cpu")
    assert run_all(cases) >= 1910


@pytest.mark.parametrize(("target", "count"), [("cuda", 60), ("vulkan", 24)])
def test_a_sample_that_changes_daily_on_the_gpus(cases, in_process, target, count):
    in_process(target)
    seed = int(os.environ.get("RLXC_TEST_SEED", datetime.date.today().toordinal()))
    print(f"RLXC_TEST_SEED={seed}")
    assert run_all(random.Random(seed).sample(cases, count)) > count // 2


def test_the_page_lists_every_operator():
    supported = onnx_suite.PAGE.read_text().split("## ")[1]
    names = [name for family in onnx_suite.operator_families().values() for name in family]
    assert re.findall(r"`([\w.]+)`", supported) == names
