"""What a back end can see of the compiler. The headers that it may are listed, so a new or renamed one fails here."""

import re

from harness import ROOT

# A descriptor and a target. Neither the graph nor any stage of `lower_for_emit` is among them.
FOR_EMITTERS = {
    f"compiler/kernel/{name}.h" for name in ("definitions", "ir", "opcodes", "shared_layout", "target", "views")
}


def compiler_headers(pattern):
    """Those that the files include, directly or not."""
    waiting, seen = list(ROOT.glob(pattern)), set()
    assert waiting
    while waiting:
        for name in set(re.findall(r'#\s*include\s*["<](.+)[">]', waiting.pop().read_text())) - seen:
            assert ".." not in name
            seen.add(name)
            if (ROOT / name).is_file():
                waiting.append(ROOT / name)
    return {name for name in seen if name.startswith("compiler/")}


def test_an_emitter_sees_only_descriptors_and_targets():
    assert compiler_headers("backends/*/emit/*") == FOR_EMITTERS


def test_no_device_sees_the_compiler():
    assert compiler_headers("backends/*/device/*") | compiler_headers("backends/registry/*") == set()
