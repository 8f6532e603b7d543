"""A sweep's trials all take the kernels that it began with, whatever a later process wants."""

import pytest

from sweeper.vision.layers.kernels import switch
from tests.support import run_without_ray, tiny_spec
from tests.toy_models import Linear

SEEN = set()


class NotesItsKernels(Linear):
    def forward(self, images):
        if self.training and len(images) == 32:  # and so not in a rehearsal
            SEEN.add(switch.fast_forms_apply(images))
        return super().forward(images)


@pytest.mark.parametrize(("first", "later"), [("on", "off"), ("off", "on")])
def test_a_sweep_keeps_its_kernels(tmp_path, monkeypatch, capsys, first, later):
    # As in a worker that was started with the other setting.
    monkeypatch.setattr(switch, "_ARE_ON", later == "on")
    for trials, wanted in enumerate([first, later, later], start=1):
        SEEN.clear()
        monkeypatch.setenv("SWEEPER_FAST_KERNELS", wanted)
        arms = {"a": {"model": f"{__name__}:NotesItsKernels"}}
        run_without_ray(tiny_spec(arms=arms, search={"trials": trials, "confirm": 0}), tmp_path)
        assert {first == "on"} == SEEN
        assert (f"keeps the fast kernels {first}" in capsys.readouterr().out) == (wanted != first)
