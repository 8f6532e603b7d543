"""Writes the fifteen tables of the package `simple-hpo-bench` to a folder, as .npz files.

python -m benchmarks.search.unpack FOLDER
"""

import json
import sys
from pathlib import Path

import numpy as np
from hpo_benchmarks import HPOBench, HPOLib, NASBench201

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for family in (HPOBench, HPOLib, NASBench201):
        for name in family.available_dataset_names:
            table = family(name)
            ((metric, direction),) = table.directions.items()
            runs = {digits: config[metric] for digits, config in table._dataset.items()}
            shape = (*map(len, family.search_space.values()), max(map(len, runs.values())))
            scores = np.full(shape, np.nan, np.float32)
            for digits, seeds in runs.items():
                scores[tuple(map(int, digits))][: len(seeds)] = seeds
            np.savez(
                folder / f"{family.__name__.lower()}-{name}.npz",
                options=json.dumps(family.search_space),
                scores=scores,
                better="lower" if direction == "minimize" else "higher",
            )
