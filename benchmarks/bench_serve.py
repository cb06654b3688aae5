"""Times `rlxc serve` and llama.cpp's server by turns, under several requests at once, and prints a Markdown table."""

import argparse
import shutil
import statistics
import sys
import time
from pathlib import Path

import bench_llm
import numpy as np
import server_load
from reporting import BUILD, print_header, print_row
from server_load import Load

FEWEST_AGREEING = (
    0.5  # Rounding changes some greedy tokens, as does llama.cpp's ban on EOS. A fault changes nearly all.
)


def check_agreement(rounds: list[list[Load]]) -> None:
    starts = [
        ours.split()[:1] == theirs.split()[:1]
        for one, other in rounds
        for ours, theirs in zip(one.texts, other.texts, strict=True)
    ]
    if statistics.mean(starts) < FEWEST_AGREEING:
        sys.exit(f"only {sum(starts)} of {len(starts)} replies start alike")


def report(kind: str, options: argparse.Namespace) -> None:
    path = bench_llm.fetch(options.folder, options.size, kind)
    text = bench_llm.open_peer(path, 1, options.prompt).tokenize(bench_llm.TEXT.read_bytes(), add_bos=False)
    random = np.random.default_rng(0)

    def prompts(count: int) -> list[list[int]]:
        """Passages that start with a random token, so that neither server has seen their prefix."""
        starts = random.integers(len(text) - options.prompt, size=count)
        return [[int(random.integers(1000, 40000)), *text[start : start + options.prompt - 1]] for start in starts]

    def take_turns(ports: list[int], given: list[list[int]]) -> list[Load]:
        loads = []
        for port in ports:
            time.sleep(bench_llm.PEER_SPIN_SECONDS)
            loads.append(server_load.measure(port, given, options.tokens))
        return loads

    peer = server_load.llama_server(options.llama_server, path, max(options.requests), options.prompt + options.tokens)
    with (
        server_load.server(BUILD / "bin/rlxc", "serve", path, "--target=cpu", "--threads", options.threads) as ours,
        server_load.server(*peer, "--threads", options.threads) as theirs,
    ):
        every_round = [take_turns([ours, theirs], prompts(1))]
        for count in options.requests:
            rounds = [take_turns([ours, theirs], prompts(count)) for _ in range(options.rounds)]
            every_round += rounds
            cells = []
            for field in "tokens_per_s", "decode_tokens_per_s", "first_token_ms", "p99_gap_ms":
                own, other = (
                    statistics.median(getattr(load, field) for load in side) for side in zip(*rounds, strict=True)
                )
                cells.append(f"{own:.0f} ({other:.0f})" + (f", {own / other:.2f}x" if field.endswith("_s") else ""))
            print_row(kind, count, *cells)
    if options.size == "135m":
        check_agreement(every_round)


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench serve", description=__doc__)
    parser.add_argument("--llama-server", default=shutil.which("llama-server"), help="built for this machine")
    parser.add_argument("--types", nargs="+", choices=bench_llm.KINDS, default=["f16", "q8_0", "q4_0"])
    parser.add_argument("--size", choices=["135m", "large"], default="135m", help="large: 1.4B random weights")
    parser.add_argument("--requests", nargs="+", type=int, default=[1, 8, 32], help="how many run at once")
    parser.add_argument("--prompt", type=int, default=32, help="its length in tokens")
    parser.add_argument("--tokens", type=int, default=128, help="in each reply")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3, help="alternations between the two servers")
    parser.add_argument("--folder", type=Path, default=BUILD / "models", help="where the GGUF files are kept")
    options = parser.parse_args()
    if not options.llama_server:
        parser.error("llama-server is not on the PATH; build it from llama.cpp's source, and pass --llama-server")
    options.folder.mkdir(parents=True, exist_ok=True)
    title = f"Prompts of {options.prompt} tokens and replies of {options.tokens}. llama.cpp's figures are in brackets."
    print_header(title, "type", "requests", "tokens/s", "once all decode", "first token ms", "p99 between tokens ms")
    for kind in options.types:
        report(kind, options)


if __name__ == "__main__":
    main()
