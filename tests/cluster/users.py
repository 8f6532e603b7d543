"""The user's side of the cluster tests."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np

from tests.cluster import gated_model
from tests.cluster.stack import DASHBOARD, MLFLOW
from tests.support import tiny_spec, wait_until

STEPS_PER_EPOCH, EPOCHS = 4, 3


class Laptop:
    """A folder that no node can see, and an environment set as docs/cluster.md says."""

    def __init__(self, folder, token):
        self.folder = folder
        self.environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(folder),
            "OMP_NUM_THREADS": "1",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "MLFLOW_DISABLE_TELEMETRY": "true",
            "MLFLOW_TRACKING_URI": MLFLOW,
            "RAY_API_SERVER_ADDRESS": DASHBOARD,
            "RAY_AUTH_TOKEN": token,
        }

    def sweeper(self, *arguments, status=0, **variables):
        return self.python("-m", "sweeper", *arguments, status=status, **variables)

    def python(self, *arguments, status=0, **variables):
        """A variable that is None is unset, and a status that is None may be any."""
        environment = self.environment | variables
        done = subprocess.run(
            [sys.executable, *arguments],
            cwd=self.folder,
            env={name: value for name, value in environment.items() if value is not None},
            capture_output=True,
            text=True,
            timeout=400,
        )
        assert status in (None, done.returncode), done.stdout + done.stderr
        assert "Traceback" not in done.stderr, done.stderr
        return done

    def write(self, spec):
        (self.folder / "sweep.yaml").write_text(json.dumps(spec))
        return "sweep.yaml"

    def states(self):
        jobs = json.loads(self.sweeper("status", "--json").stdout)
        return {job["name"]: job["state"] for job in jobs}


class Gate:
    """Holds a sweep's trials in the middle of training, and knows which node took each step."""

    def __init__(self, folder):
        self._folder = folder
        (folder / "steps").touch()

    def spec(self, name, tags, folder):
        """A trial for each tag. The model and the images that it names are put in `folder`."""
        shutil.copy(gated_model.__file__, folder)
        images = np.random.default_rng(0).integers(256, size=(200, 12, 12), dtype=np.uint8)
        np.savez(folder / "noise.npz", images=images, labels=np.arange(200) % 2)
        arm = {"model": "gated_model:Gated", "gate": str(self._folder), "tag": list(tags)}
        return tiny_spec(
            name,
            data={"train": "noise.npz", "train_size": STEPS_PER_EPOCH * 32},
            search={"sampler": "grid"},
            training={"epochs": EPOCHS, "batch_size": 32},
            arms={"gated": arm},
        )

    def open(self):
        (self._folder / "open").touch()

    def await_held(self, count):
        """The tag that each node holds, once `count` nodes hold one."""

        def held():
            nodes = {node: tag for tag, node, step in self._steps() if step == gated_model.HELD_AT}
            return len(nodes) == count and nodes

        return wait_until(held, f"{count} trials are held", timeout=240)

    def steps_of(self, tag):
        return [(node, step) for own, node, step in self._steps() if own == tag]

    def _steps(self):
        lines = (self._folder / "steps").read_text().splitlines()
        return [(tag, node, int(step)) for tag, node, step in map(str.split, lines)]
