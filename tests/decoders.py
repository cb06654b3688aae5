"""Small random language models, made and run by transformers."""

import numpy as np
import torch
import transformers

transformers.logging.disable_progress_bar()
torch.set_num_threads(1)

SIZES = {
    "vocab_size": 99,
    "hidden_size": 48,
    "intermediate_size": 80,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 320,
}
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
FAMILIES = {
    "llama3": ("llama", {"rope_parameters": LLAMA3_ROPE, "attention_bias": True, "mlp_bias": True}),
    "smollm2": ("llama", {"tie_word_embeddings": True}),
    "mistral": ("mistral", {"sliding_window": 5}),
    "qwen2": ("qwen2", {"use_sliding_window": True, "sliding_window": 4, "max_window_layers": 1}),
    "qwen3": ("qwen3", {"head_dim": 16}),
    "gpt2": ("gpt2", {}),
}


def make_model(family, **changes):
    kind, settings = FAMILIES[family]
    settings = SIZES | {"bos_token_id": None, "eos_token_id": None} | settings | changes
    if kind == "gpt2":
        del settings["intermediate_size"], settings["num_key_value_heads"]
    torch.manual_seed(1)
    model = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(kind, **settings))
    # Fresh biases are 0 and fresh gains 1, which would hide a mix-up.
    for parameter in model.parameters():
        parameter.data += torch.randn_like(parameter) * (0.3 if parameter.ndim == 1 else parameter.shape[-1] ** -0.5)
    return model.eval()


def logits_of(model, ids):
    with torch.no_grad():
        return model(torch.tensor(ids)).logits.numpy()


def listed(tokens):
    return ",".join(map(str, tokens))


def check_generation(rlxc, path, model, prompt, *options, count=4, tolerance=1e-4):
    """Each new token's logits, through the cache, against those of one pass over the whole sequence."""
    report = rlxc.json("generate", path, "--tokens", listed(prompt), "-n", count, "--logits", "logits.npy", *options)
    got, tokens = np.load(rlxc.folder / "logits.npy"), report["tokens"]
    want = logits_of(model, [prompt + tokens[:-1]])[0, len(prompt) - 1 :]
    assert (got.dtype, got.shape, tokens) == (np.float32, (count, want.shape[1]), got.argmax(axis=1).tolist())
    assert np.abs(got - want).max() <= tolerance * max(1, np.abs(want).max())
    return report
