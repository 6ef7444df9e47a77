"""Trains an example's classifier on Fashion-MNIST, and writes model.onnx and test.npz into its directory."""

import argparse
import gzip
from collections import OrderedDict
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

EPOCH_COUNT, BATCH_SIZE, TEST_IMAGE_COUNT = 15, 200, 1000


def read_idx(path: Path) -> NDArray[np.uint8]:
    content = gzip.decompress(path.read_bytes())
    shape = np.frombuffer(content, ">u4", count=content[3], offset=4)
    return np.frombuffer(content, np.uint8, offset=4 + 4 * content[3]).reshape(tuple(shape))


def read_split(directory: Path, split: str) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    return read_idx(directory / f"{split}-images-idx3-ubyte.gz"), read_idx(directory / f"{split}-labels-idx1-ubyte.gz")


def build_perceptron() -> nn.Module:
    hidden = OrderedDict(flatten=nn.Flatten(), hidden=nn.Linear(784, 64), norm=nn.BatchNorm1d(64), relu=nn.ReLU())
    return nn.Sequential(hidden | {"classes": nn.Linear(64, 10)})


def build_cnn() -> nn.Module:
    features = OrderedDict(conv=nn.Conv2d(1, 10, 3), norm=nn.BatchNorm2d(10), relu=nn.ReLU(), pool=nn.MaxPool2d(2))
    return nn.Sequential(features | {"flatten": nn.Flatten(), "classes": nn.Linear(10 * 13 * 13, 10)})


# Each example's model builder and sample shape.
EXAMPLES = {"fashion-mlp": (build_perceptron, (28, 28)), "delay-line-cnn": (build_cnn, (1, 28, 28))}


def train_model(model: nn.Module, images: torch.Tensor, labels: torch.Tensor) -> nn.Module:
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, total_steps=EPOCH_COUNT * len(images) // BATCH_SIZE)
    for _ in range(EPOCH_COUNT):
        for batch in torch.randperm(len(images)).split(BATCH_SIZE):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
            optimizer.step()
            schedule.step()
    return model.eval()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("example", choices=EXAMPLES)
    parser.add_argument("directory", type=Path, help="the directory with the data set's four gzipped IDX files")
    arguments = parser.parse_args()
    (build_model, shape), directory = EXAMPLES[arguments.example], arguments.directory
    example_directory = Path(__file__).with_name(arguments.example)
    torch.manual_seed(0)
    torch.set_num_threads(1)

    images, labels = read_split(directory, "train")
    model = train_model(build_model(), torch.tensor(images).view(-1, *shape) / 255, torch.tensor(labels).long())

    images, labels = read_split(directory, "t10k")
    inputs = torch.tensor(images).view(-1, *shape) / 255
    is_correct = model(inputs).argmax(1).numpy() == labels
    print(
        f"accuracy: {is_correct.mean():.2%} of all test images, "
        f"{is_correct[:TEST_IMAGE_COUNT].mean():.1%} of those in test.npz"
    )
    np.savez_compressed(example_directory / "test.npz", x=images[:TEST_IMAGE_COUNT], y=labels[:TEST_IMAGE_COUNT])
    torch.onnx.export(
        model,
        (inputs[:1],),
        example_directory / "model.onnx",
        input_names=["image"],
        output_names=["scores"],
        dynamic_axes={"image": {0: "batch"}, "scores": {0: "batch"}},
        opset_version=17,
        dynamo=False,
    )


if __name__ == "__main__":
    main()
