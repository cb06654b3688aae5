"""`rlxc serve` and `rlxc chat`, with a tiny model. Each server is started here, on a free port of loopback."""

import contextlib
import json
import os
import random
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import openai
import pytest
import safetensors.numpy
from harness import MPIRUN, ROOT, Rlxc
from serving import HELLO, Server
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

CONTEXT = 32768
CHAT = "/v1/chat/completions"
ENDLESS = {"messages": HELLO, "max_tokens": CONTEXT - 100, "ignore_eos": True}
SPECIAL = ["<|end|>", "[TOOL_CALLS]"]
# The model gives these a logit of 0, so that biases can make it say them in any order.
PIECES = {
    "end": "<|end|>",
    "marker": "[TOOL_CALLS]",
    "words": "Let me <see>.",
    "half": "<tool_",
    "rest": "call>\n",
    "add": '{"name": "add", "arguments": {"x": "}\\"</tool_call>"}}',
    "between": "\n</tool_call>\n<tool_call>",
    "now": '{"name": "now", "parameters": {}}',
    "close": "</tool_call>",
    "unknown": '{"name": "other", "arguments": {}}',
    "list": '[{"name": "add", "arguments": {"x": 1}}, {"name": "now", "arguments": {}}]',
    "tags": "<function=add>\n<parameter=x>\n1\n</parameter>\n<parameter=note>\n1\n</parameter>\n</function>\n",
    "bare": 'add[ARGS]{"x": 1}',
}
TEMPLATE = (
    "{% for t in tools or [] %}{{ t.function.name }} {% endfor %}{% for m in messages %}<|{{ m.role }}|>{{ m.content }}"
    "{% for c in m.tool_calls or [] %}CALL{% endfor %}<|end|>{% endfor %}<|assistant|>"
)
CALLS = {
    "hermes": "<tool_call>{{ c.function | tojson }}</tool_call>",
    "tags": "<tool_call><function={{ c.function.name }}><parameter=x>{{ c.function.arguments.x }}</parameter>",
    "llama": '{"name": "{{ c.function.name }}", "parameters": {{ c.function.arguments | tojson }}}',
    "mistral": "[TOOL_CALLS][{{ c.function | tojson }}]",
}
ADD = {"properties": {"x": {"$ref": "#/$defs/small"}}, "required": ["x"], "$defs": {"small": {"enum": [1, 2]}}}
ADD["properties"]["note"] = {"type": "string", "maxLength": 0}
TOOLS = [{"type": "function", "function": f} for f in ({"name": "add", "parameters": ADD}, {"name": "now"})]


def save_model(folder, context=CONTEXT):
    """A random Llama over bytes. Returns the ids of PIECES."""
    folder.mkdir()
    tokenizer = Tokenizer(models.BPE({c: i for i, c in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}, []))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    tokenizer.add_special_tokens(SPECIAL)
    tokenizer.add_tokens([text for text in PIECES.values() if text not in SPECIAL])
    tokenizer.save(str(folder / "tokenizer.json"))
    ids, size = {name: tokenizer.token_to_id(text) for name, text in PIECES.items()}, tokenizer.get_vocab_size()
    config = {"model_type": "llama", "architectures": ["LlamaForCausalLM"], "vocab_size": size, "hidden_size": 32}
    config |= {"intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "eos_token_id": ids["end"]}
    (folder / "config.json").write_text(json.dumps(config | {"max_position_embeddings": context}))
    template = TEMPLATE.replace("CALL", CALLS["hermes"])
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": template}))
    layer = [f"self_attn.{x}_proj" for x in "qkvo"] + [f"mlp.{x}_proj" for x in ("gate", "up", "down")]
    shapes = {f"model.layers.0.{name}": (32, 32) for name in layer}
    shapes |= {f"model.layers.0.{name}_layernorm": (32,) for name in ("input", "post_attention")}
    shapes |= {"model.norm": (32,), "model.embed_tokens": (size, 32), "lm_head": (size, 32)}
    generator = np.random.default_rng(0)
    weights = {f"{name}.weight": generator.standard_normal(shape, np.float32) / 2 for name, shape in shapes.items()}
    weights["lm_head.weight"][list(ids.values())] = 0
    safetensors.numpy.save_file(weights, folder / "model.safetensors")
    return ids


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    rlxc = Rlxc(tmp_path_factory.mktemp("serve"))
    rlxc.ids = save_model(rlxc.folder / "model")
    rlxc("--target=cpu", "--arch=native", "model", "-o", "model.rlxp")
    return rlxc


@pytest.fixture(scope="module")
def server(tiny):
    with Server(tiny) as server:
        yield server


def generated(rlxc, messages, count=24):
    (rlxc.folder / "messages.json").write_text(json.dumps(messages))
    tokens = rlxc.json("tokenize", "model.rlxp", "--messages", "messages.json")["tokens"]
    return rlxc.json("generate", "model.rlxp", "--tokens", ",".join(map(str, tokens)), "-n", count)


def text_of(reply):
    if isinstance(reply, openai.Stream):
        return "".join(chunk.choices[0].delta.content or "" for chunk in reply if chunk.choices)
    return reply.choices[0].message.content


def test_eight_chats_at_once_each_equal_generate(tiny, server):
    chats = [[{"role": "user", "content": f"Count to {i}" * (i + 1)}] for i in range(8)]
    expected = [generated(tiny, chat, 100)["text"] for chat in chats]
    assert len(set(expected)) == 8
    with ThreadPoolExecutor(8) as pool:
        got = pool.map(lambda i: text_of(server.chat(chats[i], max_tokens=100, stream=i % 2 == 1)), range(8))
    assert list(got) == expected


@pytest.mark.filterwarnings("ignore:deprecated")  # The client says so of /v1/completions.
def test_the_official_client_gets_usage_choices_and_logprobs(tiny, server):
    want = generated(tiny, HELLO)
    parts = [{"role": "user", "content": [{"type": "text", "text": "Hello"}]}]
    reply = server.chat(parts, logprobs=True, top_logprobs=2)
    assert (text_of(reply), reply.choices[0].finish_reason) == (want["text"], "length")
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (len(want["prompt_tokens"]), 24)
    entries = reply.choices[0].logprobs.content
    assert bytes(b for entry in entries for b in entry.bytes).decode(errors="replace") == want["text"]
    assert all(0 > e.logprob == e.top_logprobs[0].logprob > e.top_logprobs[1].logprob for e in entries)

    *chunks, last = server.chat(stream=True, stream_options={"include_usage": True})
    assert (chunks[0].choices[0].delta.role, chunks[-1].choices[0].finish_reason) == ("assistant", "length")
    assert (last.choices, last.usage.total_tokens) == ([], reply.usage.total_tokens)
    assert last.usage.prompt_tokens_details.cached_tokens == reply.usage.prompt_tokens - 1
    assert server.call(CHAT, {"messages": HELLO, "max_tokens": 1, "stream": True})[1].endswith("}\n\ndata: [DONE]\n\n")

    draws = [[c.message.content for c in server.chat(n=3, temperature=2, seed=5).choices] for _ in range(2)]
    assert draws[0] == draws[1] and len(set(draws[0])) == 3
    stop = next(c for c in want["text"][3:] if c.isascii())
    stopped = server.chat(stop=stop)
    assert (text_of(stopped), stopped.choices[0].finish_reason) == (want["text"].split(stop)[0], "stop")

    def complete(prompt, **fields):
        return server.client.completions.create(model="", prompt=prompt, max_tokens=24, **fields)

    both = complete([want["prompt_tokens"], [1, 2]], logprobs=1, extra_body={"ignore_eos": True})
    assert (both.choices[0].text, both.usage.completion_tokens) == (want["text"], 48)
    assert both.choices[0].logprobs.token_logprobs == pytest.approx([entry.logprob for entry in entries], abs=1e-5)
    streamed = "".join(chunk.choices[0].text for chunk in complete("Once", stream=True))
    assert streamed == tiny.json("generate", "model.rlxp", "--prompt", "Once", "-n", 24)["text"]
    assert [model.id for model in server.client.models.list()] == ["model.rlxp"]


def test_replies_fit_a_schema_in_its_own_order(server):
    schema = {"type": "object", "properties": {"z": {"type": "boolean"}, "a": {"enum": ["x"]}}, "required": ["z", "a"]}
    described = {"type": "json_schema", "json_schema": {"name": "s", "strict": True, "schema": schema}}
    assert list(json.loads(text_of(server.chat(response_format=described, max_tokens=500)))) == ["z", "a"]
    assert text_of(server.chat(response_format={"type": "json_object"})).startswith("{")


def calls_of(server, tiny, pieces, **fields):
    """The text and the calls of a reply that is made of these pieces. Streamed or not, they must be the same."""
    bias = {tiny.ids[name]: 100 - i / 5 for i, name in enumerate([*pieces.split(), "end"])}
    fields |= {"tools": TOOLS, "logit_bias": bias, "presence_penalty": 2}
    whole = server.chat(**fields).choices[0]
    deltas = [chunk.choices[0].delta for chunk in server.chat(stream=True, **fields)]
    calls = whole.message.tool_calls or []
    assert [c.function.model_dump() for d in deltas for c in d.tool_calls or []] == [
        c.function.model_dump() for c in calls
    ]
    assert "".join(delta.content or "" for delta in deltas) == (whole.message.content or "")
    assert whole.finish_reason == ("tool_calls" if calls else "stop")
    return whole.message.content, [(c.function.name, json.loads(c.function.arguments)) for c in calls]


ODD_ADD, BOTH = ("add", {"x": '}"</tool_call>'}), [("add", {"x": 1}), ("now", {})]
REPLIES = {
    "hermes": {
        "words half rest add between now close": (PIECES["words"], [ODD_ADD, ("now", {})]),
        "half rest unknown": ("<tool_call>\n" + PIECES["unknown"], []),
        "words half": ("Let me <see>.<tool_", []),
    },
    "tags": {"half rest tags close": (None, [("add", {"x": 1, "note": "1"})])},
    "llama": {"now": (None, [("now", {})]), "words now": (PIECES["words"] + PIECES["now"], [])},
    "mistral": {"marker list": (None, BOTH), "words marker bare": (PIECES["words"], BOTH[:1])},
}


@pytest.mark.parametrize("style", CALLS)
def test_tool_calls_are_read_and_forced(tiny, style):
    (tiny.folder / "template").write_text(TEMPLATE.replace("CALL", CALLS[style]))
    with Server(tiny, "--chat-template=template") as server:
        for pieces, expected in REPLIES[style].items():
            assert calls_of(server, tiny, pieces) == expected
        for choice in ("required", {"type": "function", "function": {"name": "add"}}):
            message = server.chat(tools=TOOLS, tool_choice=choice, max_tokens=500).choices[0].message
            [call] = message.tool_calls
            allowed = [("add", {"x": 1}), ("add", {"x": 2}), *([("now", {})] if choice == "required" else [])]
            assert (call.function.name, {k: v for k, v in json.loads(call.function.arguments).items() if v}) in allowed
        answered = [*HELLO, message, {"role": "tool", "tool_call_id": call.id, "content": "3"}]
        parsed = {"function": {"name": "add", "arguments": json.loads(call.function.arguments)}}
        (tiny.folder / "messages.json").write_text(
            json.dumps([*HELLO, {"role": "assistant", "content": "", "tool_calls": [parsed]}, answered[2]])
        )
        prompt = tiny.json("tokenize", "model.rlxp", "--messages=messages.json", "--chat-template=template")["tokens"]
        assert server.chat(answered).usage.prompt_tokens == len(prompt)


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"reasoning_effort": "low"}, "reasoning_effort"),
        ({"temperature": "hot"}, "temperature"),
        ({"n": 1000}, "'n'"),
        ({"logit_bias": {"99999": 1}}, "99999"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, "image_url"),
        ({"messages": [{"role": "user", "content": "x" * CONTEXT}]}, "context_length_exceeded"),
        ({"response_format": {"type": "json_schema", "json_schema": {"schema": {"pattern": "a"}}}}, "pattern"),
        ({"tools": TOOLS, "tool_choice": {"type": "function", "function": {"name": "no"}}}, "tool_choice"),
        ({"stream": True, "stop": [""]}, "stop strings"),
    ],
)
def test_bad_fields_are_refused_by_name(server, fields, named):
    status, body = server.call(CHAT, {"messages": HELLO} | fields)
    assert (status, json.loads(body)["error"]["type"]) == (400, "invalid_request_error")
    assert named in body and "Fix:" in body and "fault in rlxc" not in body


def test_callers_are_checked(tiny, server):
    assert server.call("/health", headers={"Host": "localhost:1"})[0] == 200
    for headers in ({"Host": "localhost.invalid"}, {"Host": "127.0.0.1.invalid"}, {"Origin": "null"}):
        assert server.call("/v1/models", headers=headers)[0] == 403
    assert (server.call("/v1/embeddings", {})[0], server.call(CHAT)[0]) == (404, 405)
    assert "--api-key-file" in tiny.fails("serve", "absent.rlxp", "--host=0.0.0.0")  # With no model, it cannot listen.
    assert "cannot listen" in tiny.fails("serve", "model.rlxp", "--port", server.address[1])

    (tiny.folder / "key").write_text("\n")
    assert "does not hold a key" in tiny.fails("serve", "model.rlxp", "--port=0", "--api-key-file=key")
    (tiny.folder / "key").write_text("sesame\n")
    with Server(tiny, "--api-key-file=key") as locked:
        assert [locked.call(path)[0] for path in ("/health", "/metrics", "/v1/models")] == [200, 401, 401]
        with pytest.raises(openai.AuthenticationError):
            locked.client_with("sesamo").models.list()
        assert locked.client_with("sesame").models.retrieve("any").id == "model.rlxp"


def test_large_and_slow_requests_are_refused(tiny):
    with Server(tiny, "--max-body-mib=1", "--client-timeout=0.5") as server:
        large = b" " * (2**20 + 1)
        assert (server.call(CHAT, large)[0], server.call(CHAT, iter([large]))[0]) == (413, 413)
        head = f"POST {CHAT} HTTP/1.1\r\nHost: localhost\r\n".encode()
        requests = [b"POST /", head, head + b"Content-Length: 9\r\n\r\n{", head + b"\r\n", head + b"A: b\r\n" * 9000]
        with ThreadPoolExecutor() as pool:
            assert list(pool.map(server.status_of, [*requests, b"nonsense\r\n"])) == [408, 408, 408, 411, 431, 400]


@pytest.mark.parametrize("stream", [False, True])
def test_requests_wait_for_memory_and_leave_with_their_clients(tiny, stream):
    with Server(tiny, "--kv-cache-mib=1", "--max-waiting=1") as server:
        first = server.open(CHAT, ENDLESS | {"stream": stream})
        server.await_load(1)
        assert server.metric("cache_bytes") > 2**20
        second = server.open(CHAT, {"messages": HELLO, "max_tokens": 3})
        server.await_load(1, 1)
        assert server.call(CHAT, {"messages": HELLO})[0] == 503
        first.close()
        assert second.getresponse().status == 200
        server.await_load(0)
        assert (server.metric("requests_cancelled_total"), server.metric("cache_bytes")) == (1, 0)


def test_a_request_that_finds_no_memory_fails_alone(rlxc):
    save_model(rlxc.folder / "model", context=2**28)
    with Server(rlxc, *rlxc.use("cuda"), "--precision=f32", model="model", program="rlxc") as server:
        status, body = server.call(CHAT, {"messages": HELLO, "max_tokens": 2**28})
        assert (status, "OUT_OF_MEMORY" in body) == (500, True)
        assert server.chat(max_tokens=2).usage.completion_tokens == 2
        assert "cannot allocate" in server.process.stderr.readline()  # From the simulator.


def test_sigterm_lets_requests_finish_but_not_for_ever(tiny):
    with Server(tiny) as server:
        stream = server.chat(max_tokens=2000, stream=True, extra_body={"ignore_eos": True})
        server.process.send_signal(signal.SIGTERM)
        assert [chunk.choices[0].finish_reason for chunk in stream] == [None] * 1999 + ["length"]
        server.process.wait(20)
    with Server(tiny, "--drain-timeout=0.5") as server:
        endless = server.open(CHAT, ENDLESS | {"n": 4})
        server.await_load(4)
        server.process.send_signal(signal.SIGTERM)
        assert endless.getresponse().status == 503
        server.process.wait(20)


def test_a_split_model_is_served(tiny, server):
    options = {"model": "model", "program": "rlxc", "launcher": [*MPIRUN, "-n", "2"]}
    forced = {"tools": TOOLS, "tool_choice": "required", "max_tokens": 500}
    with Server(tiny, "--target=cpu", **options) as split:
        left = split.open(CHAT, ENDLESS | {"temperature": 1})
        split.await_load(1)
        assert text_of(split.chat()) == text_of(server.chat())
        left.close()
        assert split.call(CHAT, {"messages": HELLO, "stop": ""})[0] == 400
        assert split.chat(**forced).choices[0].finish_reason == "tool_calls"
        split.await_load(0)


def test_an_encoder_gives_the_vectors_of_embed(rlxc):
    model = ROOT / "tests/data/encoder-v1.rlxp"
    want = rlxc.json("embed", model, "--prompt", "a b", "--prompt", "c")
    with Server(rlxc, model=model) as server:
        for form in ({}, {"encoding_format": "float"}):  # The client's default is base64.
            reply = server.client.embeddings.create(model="any", input=["a b", "c"], **form)
            assert [each.embedding for each in reply.data] == want["embeddings"]
            assert reply.usage.prompt_tokens == want["tokens"]
        assert server.call("/v1/embeddings", {"input": "a", "dimensions": 1})[0] == 400
        assert server.call("/v1/rerank", {"query": "a", "documents": ["b"]})[0] == 400


def test_the_terminal_chat_keeps_the_conversation(tiny):
    command = [ROOT / "build/bin/rlxc-run", "chat", "model.rlxp", "-n", "24", "--system", "Be brief", "--json"]
    lines = "Forget this\n/clear\nHello\nAgain\n"
    done = subprocess.run(command, cwd=tiny.folder, env=tiny.environment, input=lines, capture_output=True, text=True)
    messages = json.loads(done.stdout)["messages"]
    assert [message["content"] for message in messages[:2] + messages[3:4]] == ["Be brief", "Hello", "Again"]
    assert messages[4:] == [{"role": "assistant", "content": generated(tiny, messages[:4])["text"]}]


@pytest.mark.parametrize("is_sanitized", [False, True], ids=["release", "tsan"])
def test_a_soak_gives_no_wrong_answer_and_keeps_no_memory(tiny, is_sanitized):
    seconds, clients = float(os.getenv("RLXC_SOAK_SECONDS", "3")), int(os.getenv("RLXC_SOAK_CLIENTS", "8"))
    chats = [[{"role": "user", "content": "Again " * i}] for i in range(4)]
    expected = [generated(tiny, chat)["text"] for chat in chats]
    rich = {"messages": HELLO, "max_tokens": 4, "tools": TOOLS, "tool_choice": "required", "n": 2, "stop": ["a"]}

    def spoil(value, dice):
        if not isinstance(value, dict | list) or dice.random() < 0.2:
            return dice.choice([None, -1, 1.5, "", "x", [], [[]], {}, {"a": 1}, True, 2**63])
        copy, key = value.copy(), dice.choice(list(value) if isinstance(value, dict) else range(len(value)))
        copy[key] = spoil(value[key], dice)
        return copy

    def act(dice):
        i, kind = dice.randrange(4), dice.randrange(8)
        if kind < 3:
            assert text_of(server.chat(chats[i], stream=kind == 0)) == expected[i]
        elif kind == 3:
            with contextlib.closing(server.open(CHAT, ENDLESS | {"stream": i < 2})):
                time.sleep(dice.random() / 20)
        elif kind == 4:
            assert server.call(CHAT, [b"[" * 9999, b"\xff", b"", b" " * 2**21][i])[0] == (413 if i == 3 else 400)
        elif kind == 5:
            assert server.status_of(dice.randbytes(50).replace(b"\n", b"") + b"\r\n\r\n") == 400
        else:
            status, body = server.call(CHAT, json.dumps(spoil(rich, dice)))
            assert status in (200, 400) and "fault in rlxc" not in body, body

    def run_client(seed):
        dice, end = random.Random(seed), time.monotonic() + seconds / 2
        while time.monotonic() < end:
            act(dice)

    with (
        Server(tiny, "--max-body-mib=1", "--max-tokens=8", is_sanitized=is_sanitized) as server,
        ThreadPoolExecutor(clients) as pool,
    ):
        resident = []
        for half in range(2):
            list(pool.map(run_client, range(half * clients, (half + 1) * clients)))
            server.await_load(0)
            pages = int(Path(f"/proc/{server.process.pid}/statm").read_text().split()[1])
            resident.append(pages * os.sysconf("SC_PAGE_SIZE"))
        assert server.metric("cache_bytes") == 0 and server.metric("requests_cancelled_total") > 0
        print(f"resident MB after each half: {resident[0] >> 20}, {resident[1] >> 20}")
        assert is_sanitized or resident[1] < resident[0] + (64 << 20)  # The sanitizer keeps a history of its own.
