"""Runs the tutorial and every recipe as a reader would type them, each in an empty folder.

To add a recipe, add `docs/recipes/NAME.md`. Its blocks are taken from top to bottom:

- A block whose first line is a comment that names a file, such as `# my_models.py` or
  `# spec.yaml`, is saved under that name.
- Any other `sh` block is run by bash, and any other `python` block as a script of its own, so it
  repeats its imports. It must exit with 0.
- Every other block is only shown: `text` for sample output, `console` for a command that a test
  can't run, and `yaml` for a part of a spec.

A page that needs more than Sweeper says so in a comment, and is skipped where that is missing:

    <!-- needs package: timm -->
    <!-- needs data: cifar10 -->
    <!-- needs model: timm/resnet18.a1_in1k -->

Tests download nothing, so such data must already be in the user's cache (`sweeper data cifar10`),
and such a model in Hugging Face's (`make pretrained`).
A page that starts servers names its own test instead, as in `<!-- run by: tests/cluster/... -->`.
Keep a recipe well under a minute on two cores. To run one: `pytest -m docs -k NAME`.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import sweeper
from tests.docs.pages import DOCS, blocks, read, save, title

WITH_EXAMPLES = [*DOCS.glob("tutorial.md"), *sorted(DOCS.glob("recipes/*.md"))]
WITH_EXAMPLES = [page for page in WITH_EXAMPLES if "<!-- run by: " not in read(page)]
_INTERPRETERS = {"sh": ["bash", "-euo", "pipefail"], "python": [sys.executable]}


def skip_unless_needs_are_met(page):
    for kind, name in re.findall(r"<!-- needs (package|data|model): (\S+) -->", read(page)):
        if kind == "package":
            pytest.importorskip(name)
            continue
        if kind == "model":
            hub = pytest.importorskip("huggingface_hub")
            if not isinstance(hub.try_to_load_from_cache(name, "model.safetensors"), str):
                pytest.skip(f"{name} has not been downloaded")
            continue
        from sweeper.vision.data.catalog import inventory

        if {row["name"]: row["status"] for row in inventory()}[name] == "missing":
            pytest.skip(f"{name} has not been downloaded")


def follow(page, folder):
    """Does what the page says. Returns what each block that ran printed."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    printed = []
    for block in blocks(page):
        if block.file:
            save(block, folder)
        elif block.language in _INTERPRETERS:
            script = folder / f"line_{block.line}.{'sh' if block.language == 'sh' else 'py'}"
            script.write_text(block.text, encoding="utf-8")
            done = subprocess.run(
                [*_INTERPRETERS[block.language], script],
                cwd=folder,
                env=os.environ | {"PATH": path, "HF_HUB_OFFLINE": "1"},
                capture_output=True,
                text=True,
                timeout=1200,
            )
            assert done.returncode == 0, f"{page}:{block.line}\n{done.stdout}{done.stderr}"
            print(f"{page.name}:{block.line}\n{done.stderr}{done.stdout}")
            printed.append(done.stdout)
    return printed


@pytest.mark.docs
def test_the_demo_is_a_fair_contest_and_finds_what_pooling_is_worth(tmp_path, monkeypatch):
    """It comes first, as it takes the longest."""
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    verdict = sweeper.run("quick", overrides=["probes=false"], home=tmp_path).compare()
    assert verdict.warnings == []
    assert verdict.effects.significant.all()


@pytest.mark.docs
@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=title)
def test_the_examples_run_as_typed(page, tmp_path, monkeypatch):
    skip_unless_needs_are_met(page)
    if page.parent.name == "recipes":
        # One core each, as they run side by side, and every further worker imports torch again.
        monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    assert follow(page, tmp_path), "the page has nothing to run"


def test_a_page_is_followed_in_order_and_a_failing_line_is_named(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "```python\n# parts/word.py\nWORD = 'saved'\n```\n"
        "```python\nfrom parts.word import WORD\nopen('out', 'w').write(WORD)\n```\n"
        "```text\nnot run\n```\n"
        "```sh\ncat out\n```\n"
    )
    assert follow(page, tmp_path) == ["", "saved"]

    page.write_text("Words.\n\n```sh\nfalse | cat\ntrue\n```\n")
    with pytest.raises(AssertionError, match=r"page\.md:3"):
        follow(page, tmp_path)
