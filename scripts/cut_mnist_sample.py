"""Cut the shipped `mnist-sample` from MNIST: python scripts/cut_mnist_sample.py [DATA_FOLDER]"""

import argparse
from pathlib import Path

import numpy as np

from sweeper.vision.data.downloads import data_folder
from sweeper.vision.data.sources.mnist import SAMPLE_PATH, Mnist

SIZES = {"train": 10_000, "val": 2_000, "test": 2_000}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="where MNIST is, or is downloaded to")
    parser.add_argument("--output", type=Path, default=SAMPLE_PATH)
    arguments = parser.parse_args()
    splits = Mnist(set="mnist").read(data_folder(arguments.folder))
    arrays = {}
    for split, size in SIZES.items():
        digits = getattr(splits, split).sample(size)
        arrays[f"{split}_images"] = digits.images[:, 0].numpy()
        arrays[f"{split}_labels"] = digits.labels.numpy().astype(np.uint8)
        arrays[f"{split}_index"] = digits.index.numpy().astype(np.uint16)
    np.savez_compressed(arguments.output, **arrays)
    print(f"{arguments.output}: {arguments.output.stat().st_size:,} bytes")


if __name__ == "__main__":
    main()
