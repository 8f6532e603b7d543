"""The manual's tables say what the code does."""

from pathlib import Path

import pytest

from sweeper.vision.models import registry
from sweeper.vision.models.costs import measure
from sweeper.vision.task import Task

PAGE = (Path(__file__).parents[2] / "docs" / "models.md").read_text(encoding="utf-8")
SMALLNORB = Task(32, channels=2, classes=5, has_viewpoints=True)
TASKS = {
    "sabour_multimnist_cnn": Task(36),
    "efficient_multimnist_capsnet": Task(36),
    "hvc_no_routing": Task(28),
    "affine_autoencoder": Task(28),
    "viewpoint_autoencoder": SMALLNORB,
    "em_capsnet": SMALLNORB,
    "em_capsnet_small": SMALLNORB,
}


def section(title):
    return PAGE.partition(f"\n## {title}\n")[2].partition("\n## ")[0]


def as_typed(default):
    """In a spec, a bare list would be a choice."""
    return f"`{{value: {list(default)}}}`" if isinstance(default, tuple) else str(default).lower()


@pytest.mark.parametrize("family", registry.FAMILIES, ids=lambda family: family.name)
def test_each_option_is_listed_with_its_default(family):
    text = section(family.name) + section("Shared options")
    for name, field in family.options.model_fields.items():
        assert f"| `{name}` | {as_typed(field.default)} |" in text


@pytest.mark.parametrize("family", registry.FAMILIES, ids=lambda family: family.name)
def test_each_preset_is_listed_with_its_size(family):
    for name in family.presets:
        row = section(family.name).partition(f"\n| `{name}` | ")[2].partition("\n")[0]
        costs = measure(name, {}, TASKS.get(name, Task(40)))
        assert row.startswith((f"{costs.params:,}", f"{costs.inference_params:,}")), name
