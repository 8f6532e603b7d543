"""Runs an exported model. It is copied into the export, with the model code that it imports."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch

from sweeper.user_code.isolation import forked_generators
from sweeper.user_code.stored_modules import kept_reference
from sweeper.vision.models import registry
from sweeper.vision.task import Task

RECIPE, WEIGHTS = "model.json", "weights.safetensors"
_BATCH = 256


class Predictor:
    def __init__(self, folder: Path) -> None:
        recipe = json.loads((folder / RECIPE).read_text(encoding="utf-8"))
        name, code = recipe["model"], folder.parents[1] / "code"
        if sources := {file: (code / file).read_bytes() for file in recipe["sources"]}:
            # This process may have imported another version of the same module.
            name = kept_reference(name, sources)
        with forked_generators(recipe["seed"]):
            self.model = registry.build(name, recipe["options"], Task(**recipe["task"]))
        self.model.load_state_dict(safetensors.torch.load_file(folder / WEIGHTS))
        self.model.eval()

    @torch.no_grad()
    def predict(self, model_input: np.ndarray, params: Any = None) -> np.ndarray:
        """float32 images [B, C, H, W] in 0..1 to scores [B, classes]; higher is likelier."""
        batches = torch.from_numpy(model_input.copy()).split(_BATCH)
        return torch.cat([self.model(batch) for batch in batches]).numpy()

    def get_raw_model(self) -> torch.nn.Module:
        return self.model


def _load_pyfunc(data_path: str) -> Predictor:
    """MLflow's entry point."""
    return Predictor(Path(data_path))
