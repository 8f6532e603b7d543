import numpy as np
import pytest

from sweeper.errors import InputError
from sweeper.spec.document import MAX_BYTES, read_spec
from sweeper.spec.resolve import resolve

SPEC = """\
# Größe matters
name: demo
data: {train: mnist-sample}
training:
  lr: 1e-3
  stop_at: none
arms:
  caps:
    model: capsnet
    squash: [on, off]
    pooling: [None, max]
    norm: off
"""


def read(tmp_path, content, *overrides):
    path = tmp_path / "spec.yaml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_spec(path, overrides)


def test_words_mean_what_people_mean(tmp_path):
    arm = resolve(read(tmp_path, SPEC)).contestants["caps"]
    assert arm.fixed["training.lr"] == 0.001
    assert arm.fixed["training.stop_at"] is None
    assert arm.fixed["norm"] == "none"
    assert arm.searched["squash"].values == [True, False]
    assert arm.searched["pooling"].values == ["none", "max"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_spec_saved_on_windows_reads_the_same(tmp_path, encoding):
    assert read(tmp_path, SPEC.replace("\n", "\r\n").encode(encoding)) == read(tmp_path, SPEC)


def test_a_spec_pasted_from_a_web_page_reads_the_same(tmp_path):
    assert read(tmp_path, SPEC.replace(" ", "\N{NO-BREAK SPACE}")) == read(tmp_path, SPEC)


BOMB = "a0: &a0 [x, x]\n" + "".join(
    f"a{i}: &a{i} [*a{i - 1}{f', *a{i - 1}' * 8}]\n" for i in range(1, 12)
)
MERGE_BOMB = "a0: &a0 {k: 1}\n" + "".join(
    f"a{i}: &a{i} {{<<: [*a{i - 1}{f', *a{i - 1}' * 20}]}}\n" for i in range(1, 7)
)


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (SPEC + "    norm: batch\n", r"arms\.caps\.norm: this key is repeated, on lines 12 and 13"),
        (BOMB, "at most 20,000 values"),
        (MERGE_BOMB, "at most 20,000 values"),
        ("a: &a [*a]", "levels deep"),
        ("[" * 5000, "levels deep"),
        ("#" * (MAX_BYTES + 1), "at most 100,000 bytes"),
        ("arms:\n\tcnn: 1", "line 2.*Indent with spaces"),
        ("name: !!python/object/apply:os.getcwd []", "line 1.*constructor"),
        ("", "a spec is a mapping"),
        ("name: é".encode("cp1252"), "Save it as UTF-8"),
    ],
    ids=range(10),
)
def test_refuses_a_malformed_file(tmp_path, content, complaint):
    with pytest.raises(InputError, match=complaint):
        read(tmp_path, content)


def test_an_override_changes_one_place_only(tmp_path):
    spec = read(
        tmp_path, "arms: {a.1: &x {lr: 1}, b: *x}", "arms.a.1.lr=[2, 3e-1]", "search.seed=4"
    )
    assert spec == {"arms": {"a.1": {"lr": [2, 0.3]}, "b": {"lr": 1}}, "search": {"seed": 4}}


def test_a_dict_may_hold_what_python_users_have_at_hand():
    spec = {"a": np.int64(3), "b": np.array([0.5, 1e-5]), "c": range(2), "d": (1, "é")}
    assert read_spec(spec) == {"a": 3, "b": [0.5, 1e-5], "c": [0, 1], "d": [1, "é"]}


def test_a_date_is_a_name(tmp_path):
    assert read(tmp_path, "name: 2026-01-31") == {"name": "2026-01-31"}


def test_suggests_a_shipped_name():
    with pytest.raises(InputError, match="Did you mean 'quick'"):
        read_spec("quik")


def test_a_resolved_spec_resolves_to_itself():
    sweep = resolve(read_spec("quick"))
    assert resolve(read_spec(sweep.as_spec())) == sweep
