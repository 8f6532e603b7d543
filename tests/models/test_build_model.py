import pytest
import torch

import sweeper
from sweeper.vision.models.registry import FAMILIES

NAMES = [name for family in FAMILIES for name in dict.fromkeys([family.name, *family.presets])]


@pytest.mark.parametrize("name", NAMES)
def test_every_family_and_preset_builds_by_its_name_alone(name):
    with torch.device("meta"):
        model = sweeper.build_model(name).eval()
        assert model(torch.empty(2, 1, 40, 40)).shape == (2, 10)
