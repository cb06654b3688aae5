"""Fine-tunes a Hugging Face language model on a text file, with rlxc running the forward and backward passes.

python examples/fine_tune.py SmolLM2-135M notes.txt tuned
rlxc generate tuned --prompt "The first words of the notes"
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import transformers


def fine_tune(model: Any, text: torch.Tensor, steps: int, shape: tuple[int, int], rate: float) -> Iterator[float]:
    """Trains on batches of random excerpts of `text`, which is token ids. Yields the loss of each."""
    compiled = torch.compile(model.train(), backend="rlxc")  # Without this, it is PyTorch's usual loop.
    optimizer = torch.optim.AdamW(model.parameters(), rate)
    excerpts = text.unfold(0, min(shape[1], len(text)), 1)
    for _ in range(steps):
        ids = excerpts[torch.randint(len(excerpts), shape[:1])]
        loss = compiled(input_ids=ids, labels=ids, use_cache=False).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        yield loss.item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path, help="a Hugging Face folder")
    parser.add_argument("text", type=Path)
    parser.add_argument("output", type=Path, help="the folder to write")
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--batch", type=int, default=2)
    parser.add_argument("--tokens", type=int, default=64)
    parser.add_argument("--rate", type=float, default=1e-4)
    options = parser.parse_args()

    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    model = transformers.AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
    text = torch.tensor(tokenizer.encode(options.text.read_text(encoding="utf-8-sig")))
    if len(text) < 2:
        raise SystemExit(f"{options.text} has nothing to learn from\n  Fix: give a text of at least two tokens")
    for step, loss in enumerate(fine_tune(model, text, options.steps, (options.batch, options.tokens), options.rate)):
        print(f"step {step + 1}: loss {loss:.3f}", flush=True)
    model.save_pretrained(options.output)
    tokenizer.save_pretrained(options.output)


if __name__ == "__main__":
    main()
