import json
import re
import sys
import textwrap
from pathlib import Path
from unittest.mock import patch

import pytest
import torch

from sweeper.errors import InputError, UnbuildableError
from sweeper.spec.configs import Configs
from sweeper.spec.resolve import resolve
from sweeper.vision.models import registry
from sweeper.vision.models.costs import measure
from sweeper.vision.task import Batch, Task

TASK = Task(image_size=12, channels=3, classes=4)
SOURCE = """
    import torch
    from torch import nn

    class Net(nn.Module):
        def __init__(self, in_channels, num_classes, image_size, width=8, sizes=(1, 2),
                     activation=nn.ReLU, pooling="max", loss="theirs", copy=0, _seed=1):
            super().__init__()
            self.got = {key: value for key, value in locals().items() if key != "self"}
            self.layer = nn.Linear(in_channels * image_size**2, num_classes)

        def forward(self, images):
            return self.layer(images.view(len(images), -1))

    class Open(Net):
        def __init__(self, depth, **rest):
            super().__init__(3, 4, 12)
            self.got = {"depth": depth, **rest}

    class Nosy(nn.Module):
        def __init__(self, classes):
            super().__init__()
            self.scale = torch.ones(1).numpy()[0]
            self.layer = nn.LazyLinear(classes)

        def forward(self, images):
            return self.layer(images.flatten(1)) * float(images.numpy().max() + self.scale)

    class Flat(nn.Module):
        def forward(self, images):
            return images.flatten(1)

    class Pair(Net):
        def forward(self, images):
            return super().forward(images), images

    class Switched(Net):
        def __init__(self, rate: "float", norm=True, share=0.5, limit=None, mode="off", **rest):
            super().__init__(3, 4, 12)
            self.got = [rate, norm, share, limit, mode, rest]

    class Squeezed(Net):
        def forward(self, images):
            return super().forward(images).squeeze().log_softmax(dim=1)

    class Token(Net):
        def forward(self, images):
            return self.layer.bias.expand(len(images), -1)

    class NotAModule:
        pass

    def convolution(channels, classes, kernel_size=12):
        return nn.Sequential(nn.Conv2d(channels, classes, kernel_size), nn.Flatten())

    def number():
        return 3
"""


@pytest.fixture(autouse=True)
def own_files(tmp_path, monkeypatch):
    """Modules in the current directory, which is not on sys.path."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])
    (tmp_path / "own").mkdir()
    (tmp_path / "own" / "nets.py").write_text(textwrap.dedent(SOURCE))
    (tmp_path / "own" / "needy.py").write_text("import a_missing_library")
    (tmp_path / "own" / "broken.py").write_text("def (")
    yield
    for name in ("own", "own.nets", "my_models"):
        sys.modules.pop(name, None)


def received(name, **options):
    return registry.build(f"own.nets:{name}", options, TASK).module.got


def canonical(name, **options):
    family, _ = registry.resolve(f"own.nets:{name}")
    return family.options.parse(options).canonical().model_dump(mode="json")


def test_keywords_become_options_with_the_signatures_defaults():
    assert canonical("Net") == {
        "width": 8,
        "sizes": [1, 2],
        "activation": "<default>",
        "pooling": "max",
        "loss": "cross_entropy",
        "scores_are": "auto",
        "options": {},
    }


def test_the_task_fills_its_parameters_and_values_arrive_as_given():
    got = received("Net", pooling="none", width="16")
    assert (got["in_channels"], got["num_classes"], got["image_size"]) == (3, 4, 12)
    assert (got["pooling"], got["width"]) == ("none", "16")


def test_defaults_survive_a_trip_through_json():
    got = received("Net", **json.loads(json.dumps(canonical("Net"))))
    assert (got["sizes"], got["activation"]) == ((1, 2), torch.nn.ReLU)


def test_reserved_names_go_under_options():
    options = {"loss": "margin", "options": {"loss": "mine", "copy": 2, "_seed": 3}}
    for spelling in (options, canonical("Net", **options)):
        got = received("Net", **spelling)
        assert (got["loss"], got["copy"], got["_seed"]) == ("mine", 2, 3)
    assert received("Net", loss="margin")["loss"] == "theirs"


def test_a_reserved_name_can_be_searched():
    arm = {"model": "own.nets:Net", "options": {"loss": ["mine", "yours"]}}
    sweep = resolve({"name": "own", "arms": {"a": arm}})
    configs = Configs(sweep, "a")
    assert list(sweep.contestants["a"].searched) == ["options.loss"]
    assert len({configs.identify(point) for point in configs.points()}) == 2


def test_both_spellings_are_one_config():
    assert canonical("Net", width=4) == canonical("Net", options={"width": 4}) != canonical("Net")
    assert canonical("Net", width=8, options={"width": 4}) == canonical("Net", width=4)
    assert canonical("Net", options={"copy": 0}) == canonical("Net")
    assert canonical("Open", depth=1, a=2) == canonical("Open", options={"a": 2, "depth": 1})


def test_a_constructor_with_kwargs_takes_any_keyword():
    assert received("Open", depth=1, a=2, options={"model": 3}) == {"depth": 1, "a": 2, "model": 3}


@pytest.mark.parametrize(
    ("name", "options", "complaint"),
    [
        ("own.nets:Net", {"widht": 4}, "widht: unknown key. Did you mean 'width'?"),
        ("own.nets:Net", {"options": {"cpy": 4}}, "options.cpy: unknown key. Did you mean 'copy'?"),
        ("own.nets:Net", {"options": 3}, "options: should be"),
        ("own.nets:Net", {"width": 4, "options": {"width": 5}}, "width: is also given"),
        ("own.nets:Net", {"num_classes": 4}, "num_classes: comes from the data"),
        ("own.nets:Net", {"options": {"num_classes": 7}}, "[2, 4], but returned [2, 7]"),
        ("own.nets:Open", {}, "depth: this key is required"),
        ("own.nets:Flat", {"width": 1}, "width: unknown key"),
        ("own.nets:Flat", {}, "to scores [2, 4], but returned [2, 432]"),
        ("own.nets:Pair", {}, "but returned a tuple"),
        ("own.nets:convolutoin", {}, "has no 'convolutoin'. Did you mean 'convolution'?"),
        ("own.nets:NotAModule", {}, "should be a subclass of nn.Module"),
        ("own.nets:number", {}, "returned int, not an nn.Module"),
        ("own.nest:Net", {}, "no module 'own.nest' on sys.path or in"),
        ("own.needy:Net", {}, "ModuleNotFoundError: No module named 'a_missing_library'"),
        ("own.broken:Net", {}, "importing own.broken raised SyntaxError"),
        ("own/nets.py:Net", {}, "should read package.module:Name"),
    ],
)
def test_mistakes_are_named(name, options, complaint):
    with pytest.raises(InputError, match=re.escape(complaint)):
        registry.build(name, options, TASK)


@pytest.mark.parametrize("kernel_size", [13, -1])
def test_options_that_make_no_model_are_unbuildable(kernel_size):
    with pytest.raises(UnbuildableError, match="raised RuntimeError"):
        measure("own.nets:convolution", {"kernel_size": kernel_size}, TASK)


def test_costs_of_a_lazy_module_that_reads_values():
    costs = measure("own.nets:Nosy", {}, TASK)
    assert (costs.params, costs.flops) == (433 * 4, 2 * 432 * 4)


def test_trains_on_channels_last_images_though_it_flattens_with_view():
    model = registry.build("own.nets:Net", {}, TASK)
    images = torch.rand(2, 3, 12, 12).contiguous(memory_format=torch.channels_last)
    batch = Batch(images, torch.tensor([[0, 1], [2, 3]]), torch.stack([images, images], 1))
    model.loss(batch, torch.tensor(0.0)).backward()
    assert model.module.training and model.module.layer.weight.grad.any()


def test_the_example_in_the_docs_builds():
    page = (Path(__file__).parents[2] / "docs" / "own-models.md").read_text()
    Path("my_models.py").write_text(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    model = registry.build_model("my_models:TinyNet", kernel_size=7)
    assert model(torch.rand(2, 1, 40, 40)).shape == (2, 10)


@pytest.mark.parametrize("nested", [False, True])
def test_words_reach_the_constructor_as_people_mean_them(nested):
    words = dict.fromkeys(["rate", "norm", "share", "limit", "mode", "other"], "off")
    model = registry.build("own.nets:Switched", {"options": words} if nested else words, TASK)
    assert repr(model.module.got) == repr([0.0, False, 0.0, None, "off", {"other": False}])


def test_a_range_of_a_float_keyword_is_continuous():
    arm = {"model": "own.nets:Switched", "rate": {"min": 0, "max": 1}, "norm": ["on", "off"]}
    data = {"train": "cifar10", "canvas": 32}
    with patch.object(Configs, "check_not_empty"):
        searched = (
            resolve({"name": "a", "data": data, "arms": {"a": arm}}).contestants["a"].searched
        )
    assert not searched["rate"].whole
    assert searched["norm"].values == [True, False]


def test_a_model_may_squeeze_its_batch_or_pass_on_a_view_of_a_parameter():
    assert measure("own.nets:Token", {}, TASK).flops == 0
    assert measure("own.nets:Squeezed", {}, TASK).flops == 2 * 3 * 12**2 * 4
