"""Trains the digit classifier that scripts/demo runs, and writes it and a few unseen samples beside this file.

The data is "Optical Recognition of Handwritten Digits" by E. Alpaydin and C. Kaynak (UCI Machine Learning Repository,
CC BY 4.0), as scikit-learn ships it. Needs torch, onnx and scikit-learn.
"""

from pathlib import Path

import numpy as np
import torch
from sklearn.datasets import load_digits
from torch import nn

FOLDER = Path(__file__).parent
HELD_OUT = 300
SAMPLES = 16


class Classifier(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(1, 16, 3, padding=1),
            nn.ReLU(),
            nn.Conv2d(16, 32, 3, padding=1),
            nn.ReLU(),
            nn.MaxPool2d(2),
            nn.Flatten(),
            nn.Dropout(0.3),
            nn.Linear(32 * 4 * 4, 10),
        )

    def forward(self, images: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        probabilities = self.layers(images).softmax(1)
        return probabilities.argmax(1), probabilities.amax(1)


def main() -> None:
    torch.manual_seed(0)
    data = load_digits()
    order = torch.randperm(len(data.target))
    images = torch.tensor(data.images / 16, dtype=torch.float32)[order, None]
    labels = torch.tensor(data.target)[order]

    model = Classifier()
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    for _ in range(800):
        batch = torch.randint(HELD_OUT, len(labels), (64,))
        optimizer.zero_grad()
        nn.functional.cross_entropy(model.layers(images[batch]), labels[batch]).backward()
        optimizer.step()
    correct = (model.eval()(images[:HELD_OUT])[0] == labels[:HELD_OUT]).sum()
    print(f"{correct} of {HELD_OUT} held-out digits are classified correctly")

    inputs, outputs = ["images"], ["digit", "confidence"]
    axes = {name: {0: "batch"} for name in inputs + outputs}
    path = FOLDER / "digits.onnx"
    torch.onnx.export(
        model, (images[:2],), path, input_names=inputs, output_names=outputs, dynamic_axes=axes, dynamo=False
    )
    np.save(FOLDER / "images.npy", images[:SAMPLES].numpy())
    (FOLDER / "labels.txt").write_text(" ".join(map(str, labels[:SAMPLES].tolist())) + "\n")


if __name__ == "__main__":
    main()
