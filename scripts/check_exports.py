"""Exports a small random model of each family with optimum, and generates with it in rlxc and in transformers."""

import argparse
import sys
import tarfile
import tempfile
from pathlib import Path
from typing import Any

import harness
import numpy as np
import recorded_exports
import torch
import transformers
from optimum.exporters.onnx import main_export

COMMON = {"vocab_size": 64, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
SIZES = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 4, "initializer_range": 0.4}
DECODER = SIZES | {"intermediate_size": 16, "max_position_embeddings": 32}
GROUPED = DECODER | {"num_key_value_heads": 2}
WINDOWED = GROUPED | {"sliding_window": 8, "head_dim": 4}
BART = {"d_model": 16, "init_std": 0.4, "forced_eos_token_id": None, "decoder_start_token_id": 3} | {
    f"{half}_{key}": size
    for half in ("encoder", "decoder")
    for key, size in {"layers": 1, "attention_heads": 2, "ffn_dim": 16}.items()
}
FAMILIES: dict[str, dict[str, Any]] = {
    **dict.fromkeys(["falcon", "gpt2", "gpt_neox", "phi"], DECODER),
    **dict.fromkeys(["llama", "phi3"], GROUPED),
    **dict.fromkeys(["gemma2", "gemma3_text", "mistral", "qwen3"], WINDOWED),
    "bloom": SIZES,
    "gpt_neo": DECODER | {"attention_types": [[["global", "local"], 1]], "num_layers": 2, "window_size": 8},
    "gptj": DECODER | {"rotary_dim": 2},
    "mpt": SIZES | {"max_seq_len": 32},
    "opt": DECODER | {"ffn_dim": 16, "word_embed_proj_dim": 16, "init_std": 0.4},
    "bart": BART | {"max_position_embeddings": 32, "forced_bos_token_id": 1},
    "m2m_100": BART | {"max_position_embeddings": 32},
    "marian": BART | {"max_position_embeddings": 32, "decoder_vocab_size": 64},
    "t5": {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 2, "num_heads": 2, "decoder_start_token_id": 0},
    "whisper": BART | {"max_source_positions": 1500, "max_target_positions": 32, "num_mel_bins": 2},
}
SPEECH = {
    "lang_to_id": {"<|en|>": 4, "<|de|>": 5, "<|fr|>": 6, "<|it|>": 7},
    "task_to_id": {"transcribe": 8, "translate": 9},
    "forced_decoder_ids": [[1, None], [2, 8]],
    "is_multilingual": True,
    "no_timestamps_token_id": 63,
    "suppress_tokens": list(range(10)),
    "begin_suppress_tokens": list(range(10, 40)),
    "_from_model_config": False,
}


def export(family: str, folder: Path) -> None:
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **COMMON | FAMILIES[family])
    request = torch.tensor([recorded_exports.PROMPT])
    if family == "whisper":
        kind, task = transformers.AutoModelForSpeechSeq2Seq, "automatic-speech-recognition"
        request = torch.randint(-1, 2, (1, 2, 3000)).float()
    elif config.is_encoder_decoder:
        kind, task = transformers.AutoModelForSeq2SeqLM, "text2text-generation"
    else:
        kind, task = transformers.AutoModelForCausalLM, "text-generation"
    model = kind.from_config(config).eval()
    if family == "whisper":
        vars(model.generation_config).update(SPEECH)
        model.model.encoder.embed_positions.weight.data.round_()  # So that the archive is small.
    model.save_pretrained(folder.with_name("source"))
    main_export(str(folder.with_name("source")), folder, task=f"{task}-with-past", do_validation=False)

    rows = []
    model.register_forward_hook(lambda _module, _inputs, result: rows.append(result.logits[0, -1].clone()))
    model.generation_config.eos_token_id = [config.vocab_size]  # It never comes.
    forced = family == "bart"  # transformers counts that token as a new one.
    steps = recorded_exports.STEPS
    result = model.generate(request, max_new_tokens=steps + forced, do_sample=False, return_dict_in_generate=True)
    np.savez(folder / "expected.npz", tokens=result.sequences[0], logits=torch.stack(rows[-steps:]))
    if family == "whisper":
        np.save(folder / "features.npy", request)


def check(family: str, root: Path, suffix: str | None) -> bool:
    folder = root / "export"
    export(family, folder)
    if suffix is not None:
        with tarfile.open(recorded_exports.FOLDER / f"{family}{suffix}.tar.xz", "w:xz") as archive:
            for file in sorted(folder.iterdir()):
                archive.add(file, file.name)
    try:
        recorded_exports.check(harness.Rlxc(root), folder)
    except AssertionError as error:
        print(f"{family}: FAILED {error}")
        return False
    print(f"{family}: ok")
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", metavar="FAMILY", help=f"of {', '.join(FAMILIES)}; by default, all")
    parser.add_argument("--record", action="store_true", help="keep the exports in tests/data/exports")
    arguments = parser.parse_args()
    suffix = f"-transformers-{transformers.__version__}" if arguments.record else None
    passed = []
    for family in arguments.families or FAMILIES:
        with tempfile.TemporaryDirectory() as root:
            passed.append(check(family, Path(root), suffix))
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
