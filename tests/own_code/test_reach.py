"""Which edits change what a reference runs, and which leave it alone."""

import gc
import importlib
import pickle
import sys
from collections import Counter
from pathlib import Path

import cloudpickle
import pytest

from sweeper.record.code import describe_definitions, differences
from sweeper.user_code import import_reference, importing, provenance, syntax
from sweeper.user_code.packaging import CodePackage
from sweeper.user_code.provenance import PresentCode, import_afresh
from sweeper.user_code.reach import Reach
from sweeper.user_code.stored_modules import kept_reference

FILES = {
    "net.py": '''
"""A model."""
import importlib
import json
import math

import parts.blocks
import settings
from parts import table
from parts.stars import *
from parts.table import register

SCALE = 2
SIZES = {"a": 1}
SIZES["b"] = 2
other = None


class Net(parts.blocks.Block):
    """Its docstring."""

    def __call__(self, x: int, other=1) -> int:
        from lazy import late

        by_name = importlib.import_module("by_name")
        with open("shape.json") as file:
            sizes = json.load(file)["size"] + SIZES["b"] + settings.WIDTH + by_name.SIZE
        return late(self.step(x)) * SCALE + starred() + table.make("one") + sizes + other


@register
def one():
    return 1


class Unused(parts.blocks.Block):
    depth = math.floor(10.5)


print(Unused())
if __name__ == "__main__":
    print("script")
''',
    "parts/__init__.py": "",
    "parts/blocks.py": "from .inner import up\nclass Block:\n  def step(self, x): return up(x)\n",
    "parts/inner.py": "def up(x): return x + 100\ndef down(x): return x - 100\n",
    "parts/stars.py": "def starred(): return 1000\ndef dull(): return 2000\n",
    "parts/table.py": "ALL = {}\ndef register(f): ALL['one'] = f\ndef make(n): return ALL[n]()",
    "settings.py": "WIDTH = 8\nDEPTH = 9\n",
    "lazy.py": "def late(x): return x * 7\n",
    "by_name.py": "SIZE = 30\n",
    "shape.json": '{"size": 40}',
    "unrelated.py": "X = 1\n",
}


@pytest.fixture
def project(own_folder):
    write(FILES)


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)


def edit(file, old, new):
    assert old in Path(file).read_text()
    Path(file).write_text(Path(file).read_text().replace(old, new))


def definitions(reference="net:Net"):
    return PresentCode([reference]).definitions[reference]


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("net.py", "SCALE = 2", "# Why.\n\nSCALE = (\n    2\n)  # twice"),
        ("net.py", "Its docstring.", "Another."),
        ("net.py", '"""A model."""', ""),
        ("net.py", '"b"', "'b'"),
        ("net.py", "x: int, other=1) -> int", "x, other: float = 1)"),
        ("net.py", "10.5", "11.5"),
        ("net.py", "other = None", "other = 5"),
        ("net.py", "import json\nimport math", "import math, json, os"),
        ("net.py", 'print("script")', "SCALE = 5"),
        ("net.py", "print(Unused())", "def added(): return 3"),
        ("parts/inner.py", "x - 100", "x - 200"),
        ("parts/stars.py", "2000", "3000"),
        ("settings.py", "DEPTH = 9", "DEPTH = 10"),
        ("unrelated.py", "1", "2"),
    ],
)
def test_an_edit_that_cannot_reach_the_model_is_no_change(project, file, old, new):
    before = definitions()
    edit(file, old, new)
    assert definitions() == before


@pytest.mark.parametrize(
    ("file", "old", "new", "named"),
    [
        ("net.py", "* SCALE", "/ SCALE", "net.py (Net)"),
        ("net.py", "other=1", "other=2", "net.py (Net)"),
        ("net.py", "SCALE = 2", "SCALE = 2.0", "net.py (SCALE)"),
        ("net.py", 'SIZES["b"] = 2', "SIZES.update(b=3)", "net.py (SIZES)"),
        ("net.py", "return 1\n", "return 2\n", "net.py (one)"),
        ("net.py", "other = None", "settings.WIDTH = 1", "net.py"),
        ("net.py", "import settings", "import unrelated as settings", "net.py (settings)"),
        ("parts/inner.py", "x + 100", "x + 200", "parts/inner.py (up)"),
        ("parts/stars.py", "1000", "1001", "parts/stars.py (starred)"),
        ("parts/__init__.py", "", "import random; random.seed(1)", "parts/__init__.py"),
        ("settings.py", "WIDTH = 8", "WIDTH = 4", "settings.py (WIDTH)"),
        ("lazy.py", "7", "8", "lazy.py (late)"),
        ("by_name.py", "30", "31", "by_name.py (SIZE)"),
        ("shape.json", "40", "41", "shape.json"),
    ],
)
def test_an_edit_that_can_is_found_and_named(project, file, old, new, named):
    before = definitions()
    edit(file, old, new)
    assert describe_definitions(differences(before, definitions())).startswith(named)


@pytest.mark.parametrize(
    "text",
    [
        "def build(name): return globals()[name]()\nclass A: size = 1",
        "ALL = {}\nclass Base:\n def __init_subclass__(cls): ALL['a'] = cls\n"
        "class A(Base): size = 1\ndef build(name): return ALL[name], Base",
        "ALL = {}\nclass Base:\n def __init_subclass__(cls): ALL['a'] = cls\n"
        "class A(Base): size = 1\ndef build(name): return ALL[name]",
        "def setup():\n global N\n N = 1\nsetup()\ndef build(): return N",
        "try:\n from missing import N\nexcept ImportError:\n N = 1\ndef build(): return N",
        "A = {'n': 0}\nB = A\nB['n'] = 1\ndef build(): return A",
    ],
)
def test_what_is_found_by_a_detour_counts(own_folder, text):
    Path("detour.py").write_text(text)
    before = definitions("detour:build")
    edit("detour.py", "= 1", "= 2")
    assert definitions("detour:build") != before


@pytest.fixture
def work(monkeypatch):
    """How often each costly step is taken. A walk that never ends fails here."""
    counts = Counter()

    def count(owner, name):
        def counted(*arguments, original=getattr(owner, name)):  # noqa: B008
            counts[name] += 1
            assert counts[name] < 5000
            return original(*arguments)

        monkeypatch.setattr(owner, name, counted)

    count(Reach, "_visit")
    count(syntax, "_digest_of_text")
    count(syntax.symtable, "symtable")
    count(provenance, "instructions")
    return counts


@pytest.mark.parametrize("export", ["from .net{0} import net{0}", "from .net{0} import *"])
def test_a_package_that_passes_on_its_modules_names_costs_what_is_used(own_folder, work, export):
    size = 30
    write({f"zoo/net{n}.py": f"def net{n}(x): return x + {n}" for n in range(size)})
    write({"zoo/__init__.py": "\n".join(map(export.format, range(size)))})
    write({"user.py": "from zoo import net7\ndef build(x): return net7(x)"})
    before = definitions("user:build")
    assert work["_visit"] < 4 * size and work["_digest_of_text"] < 3 * size
    assert not work["symtable"] and not work["instructions"] and gc.isenabled()
    edit("zoo/net8.py", "+", "-")
    assert definitions("user:build") == before
    edit("zoo/net7.py", "+", "-")
    assert differences(before, definitions("user:build")) == {"zoo/net7.py:net7"}


@pytest.mark.parametrize(
    "text",
    [
        "import zoo\ndef build(name): return zoo.__dict__[name]()",
        "import zoo\ndef build(name): return getattr(zoo, name)()",
        "from zoo import *\ndef build(name): return globals()[name]()",
        "import zoo\ndef build(): return zoo.late.Net, zoo, load\ndef load(): import zoo.late",
        "import zoo\ndef build(): return load, zoo\ndef load(): import zoo.late",
    ],
)
def test_a_look_up_by_name_reaches_all_that_a_package_holds(own_folder, work, text):
    write({"user.py": text, "zoo/__init__.py": "from nets import *", "nets.py": "N = 1"})
    write({"zoo/late.py": "N = 1"})
    found = definitions("user:build")
    assert "nets.py:N" in found and ("zoo/late.py:N" in found) == ("late" in text)


@pytest.mark.parametrize(
    "text",
    [
        "def build(x):\n h, w = x.shape\n return open('configs/net.yaml').read(), w",
        "def build(): return (Path(__file__).parents[1] / 'configs' / 'net.yaml').read_text()",
        "FOLDER = 'configs'\ndef build(): return open(os.path.join(FOLDER, 'net.yaml')).read()",
    ],
)
def test_a_file_of_settings_counts_however_its_path_is_written(own_folder, text):
    write({"zoo/user.py": text, "configs/net.yaml": "width: 1"})
    before = definitions("zoo.user:build")
    edit("configs/net.yaml", "1", "2")
    assert describe_definitions(differences(before, definitions("zoo.user:build"))) == (
        "configs/net.yaml"
    )


def test_the_digests_that_sweeps_have_stored_stay_valid(project):
    assert definitions()["net.py:Net"] == "980e4b6ca17a"


def test_kept_modules_run_beside_todays_even_where_they_import_late(project):
    present = PresentCode(["net:Net"])
    trained = import_reference("net:Net")()(1)
    sources = {file: present.files[file] for file in present.imports["net:Net"]}
    assert sorted(sources) == sorted(FILES.keys() - {"unrelated.py", "shape.json"})
    for change in [("lazy.py", "7", "8"), ("by_name.py", "30", "31"), ("parts/inner.py", "+", "*")]:
        edit(*change)
    import_afresh({"net:Net"})
    kept = import_reference(kept_reference("net:Net", sources))
    assert kept()(1) == trained != import_reference("net:Net")()(1)


def test_a_module_that_was_edited_after_the_user_imported_it_is_known_to_be_stale(project):
    sys.path.append(str(Path.cwd()))
    lazy = importlib.import_module("lazy")
    edit("lazy.py", "7", "8")
    assert PresentCode(["lazy:late"]).stale == ["lazy.py"]
    import_afresh({"lazy:late"})
    assert lazy.late(1) == 8
    edit("lazy.py", "def", "# A remark.\ndef")
    assert PresentCode(["lazy:late"]).stale == []


@pytest.mark.parametrize(
    ("new", "stale"), [("WIDTH = 16", ["settings.py"]), ("# Why.\nWIDTH = 8", [])]
)
def test_so_is_one_in_which_only_a_constant_was_edited(project, monkeypatch, new, stale):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    sys.path.append(str(Path.cwd()))
    importlib.import_module("settings")
    edit("settings.py", "WIDTH = 8", new)
    assert PresentCode(["settings:WIDTH"]).stale == stale


CELL = '''
import dataclasses, torch
import settings
from parts.inner import up
from torch import nn

SLOPE, calls, seen = 0.1, 0, []

@dataclasses.dataclass
class Sizes:
    hidden: int = 5

@torch.no_grad()
def helper(x):
    """Its docstring."""
    return up(x) if x is not None else [settings.WIDTH for _ in range(3)]

class Net(nn.Module):
    kinds = {"a", "b"}

    def __init__(self):
        super().__init__()
        self.act = nn.LeakyReLU(SLOPE, inplace=False)

    @property
    def sizes(self): return Sizes()

    def forward(self, x):
        global calls
        calls += 1
        seen.append(x)
        return self.act(helper(x))

def unused(): return 1
'''


def run_cell(cell, monkeypatch):
    sys.path.append(str(Path.cwd()))
    monkeypatch.setitem(sys.modules, "__main__", session := type(sys)("__main__"))
    exec(compile(cell, "cell", "exec"), vars(session))
    return definitions("__main__:Net")


def test_a_notebooks_objects_read_the_same_once_sent_to_a_cluster(project, monkeypatch):
    before = run_cell(CELL, monkeypatch)
    sent = CodePackage.of(["__main__:Net"]).objects["__main__:Net"]
    monkeypatch.setitem(sys.modules, "__main__", type(sys)("__main__"))
    cloudpickle.cloudpickle._DYNAMIC_CLASS_TRACKER_BY_ID.clear()  # or it gives the same class
    monkeypatch.setitem(importing.HELD, "__main__:Net", pickle.loads(sent))
    assert definitions("__main__:Net") == before


@pytest.mark.parametrize(
    ("old", "new", "changed"),
    [
        ('"""Its docstring."""', "# A remark.\n", None),
        ("(SLOPE, inplace=False)", "(\n  SLOPE,\n  inplace=False,\n)", None),
        ("0.1, 0, []", "0.1, 7, [7]", None),
        ("return 1", "return 2", None),
        ("0.1, 0", "0.2, 0", "SLOPE"),
        ("LeakyReLU", "ELU", "Net.__init__"),
        ("inplace=", "other=", "Net.__init__"),
        ("range(3)", "range(4)", "helper"),
        ("int = 5", "int = 6", "Sizes"),
        ('"a", "b"', '"a"', "Net"),
    ],
)
def test_a_notebooks_objects_are_read_as_they_are(project, monkeypatch, old, new, changed):
    before = run_cell(CELL, monkeypatch)
    assert {"parts/inner.py:up", "settings.py:WIDTH"} <= before.keys()
    assert "settings.py:DEPTH" not in before and old in CELL
    found = differences(before, run_cell(CELL.replace(old, new), monkeypatch))
    assert f"__main__.py:{changed}" in found if changed else not found
