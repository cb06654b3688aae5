import huggingface_hub
import numpy as np
import pytest


def test_one_minilm_package_serves_every_shape(rlxc):
    try:
        path = huggingface_hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    except OSError as error:
        pytest.skip(f"MiniLM did not download: {error}")
    graph = rlxc(path, "--emit=graph")
    assert [graph.count(f"= {op} ") for op in ("attention", "layer_norm", "gelu", "softmax")] == [6, 13, 6, 0]
    rlxc(path, "--arch=native", "-o", "minilm.rlxp")

    def feeds(batch, tokens):
        ids = np.random.default_rng(0).integers(1000, 20000, (batch, tokens))
        return {"input_ids": ids, "attention_mask": (ids % 7 > 0).astype(np.int64), "token_type_ids": ids % 2}

    for shape in [(1, 1), (3, 37), (1, 128)]:
        rlxc.check_against_peer(path, feeds(*shape), "minilm.rlxp")
    assert "sequence_length = 513" in rlxc.fails("run", "minilm.rlxp", *rlxc.feed(feeds(1, 513)))
