"""Requests that share a server's cache, each against one pass of transformers over its whole sequence."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import transformers
from decoders import logits_of, make_model
from harness import download
from serving import Server

# By family: a budget that holds three pages, in MiB. Two sequences start in it, and cannot both grow.
BUDGETS = {"llama3": 0.075, "gemma2": 0.125, "qwen3_5": 0.15, "phi3": 0.075}
CASES = [(family, "cpu") for family in BUDGETS] + [("gemma2", "cuda"), ("qwen3_5", "cuda"), ("llama3", "vulkan")]


def serve(rlxc, family, target, *options):
    model = make_model(family, **({"original_max_position_embeddings": 70} if family == "phi3" else {}))
    model.save_pretrained(rlxc.folder / "model")
    options = [*rlxc.use(target), "--precision=f32", "--dim=tokens=1..40", *options]
    server = Server(rlxc, *options, model="model", program="rlxc")
    assert "no tokenizer" in server.process.stderr.readline()
    return model, server


def complete(server, prompts, count, **fields):
    status, body = server.call("/v1/completions", {"prompt": prompts, "max_tokens": count, "temperature": 0} | fields)
    assert status == 200, body
    reply = json.loads(body)
    tokens = [[int(token) for token in choice["text"].split(",")] for choice in reply["choices"]]
    return tokens, reply


def check_greedy(model, prompt, tokens, logprobs=None):
    """Step by step, since LongRoPE's factors depend on the length."""
    rows = [logits_of(model, [prompt + tokens[:i]])[0, -1] for i in range(len(tokens))]
    assert tokens == np.argmax(rows, axis=1).tolist()
    if logprobs:
        assert logprobs == pytest.approx(torch.tensor(np.array(rows)).log_softmax(1).amax(1).tolist(), abs=1e-4)


@pytest.mark.parametrize(("family", "target"), CASES)
def test_sequences_stay_right_through_preemption_and_reuse(rlxc, family, target):
    dice = np.random.default_rng(0)
    prompts = [dice.integers(0, 99, length).tolist() for length in (57, 61, 55, 60)]
    model, server = serve(rlxc, family, target, f"--kv-cache-mib={BUDGETS[family]}")
    with server:
        replies, _ = complete(server, prompts, 20)
        assert server.metric("preemptions_total") > 0
        for prompt, tokens in zip(prompts, replies, strict=True):
            assert len(tokens) == 20
            check_greedy(model, prompt, tokens)

        # A second turn, and then one that parts from it just before its end.
        first = dice.integers(0, 99, 75).tolist()
        second = first + complete(server, first, 5)[0][0] + [1, 2, 3] * 10
        for prompt, most_new in (second, 31), ([*second[:-2], 7, 7, 7], 9):
            before = server.metric("prompt_tokens_total")
            [tokens], reply = complete(server, prompt, 3, logprobs=0)
            check_greedy(model, prompt, tokens, reply["choices"][0]["logprobs"]["token_logprobs"])
            cached = reply["usage"]["prompt_tokens_details"]["cached_tokens"]
            assert server.metric("prompt_tokens_total") - before == len(prompt) - cached <= most_new
        assert server.metric("cache_bytes") == 0


@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_a_seed_gives_the_same_tokens_alone_and_in_any_company(rlxc, target):
    """On a GPU, the device samples for a batch whose rows agree in their method, and the host for any other."""
    requests = [{"temperature": 1, "top_p": 0.9, "seed": seed} for seed in range(3)] + [{"temperature": 0}]
    _, server = serve(rlxc, "qwen3_5", target)
    with server, ThreadPoolExecutor() as pool:
        alone = [complete(server, [5, 6, 7], 12, **fields)[0][0] for fields in requests]
        assert len(set(map(tuple, alone))) == 4
        assert complete(server, [5, 6, 7], 12, n=3, **requests[0])[0] == alone[:3]
        assert list(pool.map(lambda fields: complete(server, [5, 6, 7], 12, **fields)[0][0], requests)) == alone


def test_eight_chats_with_smollm2_equal_transformers(rlxc):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    for file in "config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors":
        folder = download(name, file).removesuffix(file)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, padding_side="left")
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    topics = ["gravity", "a compiler", "the Nile", "jazz", "a prime number", "yeast", "chess", "a rainbow"]
    chats = [
        [{"role": "user", "content": f"Tell me about {topic}." + " Briefly." * i}] for i, topic in enumerate(topics)
    ]
    inputs = tokenizer.apply_chat_template(chats, add_generation_prompt=True, padding=True, return_tensors="pt")
    made = model.generate(**inputs, do_sample=False, max_new_tokens=24)[:, inputs["input_ids"].shape[1] :]
    options = ["--target=cpu", "--precision=f32"]
    with Server(rlxc, *options, model=folder, program="rlxc") as server, ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda chat: server.chat(chat, temperature=0).choices[0].message.content, chats))
    assert replies == tokenizer.batch_decode(made, skip_special_tokens=True)
