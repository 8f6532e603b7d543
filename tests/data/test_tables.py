"""Tables of images, groups, folds and held-out domains."""

import re
from collections import Counter
from dataclasses import replace
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from sweeper.errors import InputError
from sweeper.spec.resolve import resolve
from sweeper.vision.analysis.predictions import read_predictions
from sweeper.vision.analysis.sampling_error import gap_in_answers
from sweeper.vision.data import DataOptions
from sweeper.vision.data.objects import Objects
from sweeper.vision.data.splitting import Division, carved
from sweeper.vision.data_summary import describe_data
from tests.data.own_files import write_folders
from tests.support import run_without_ray, tiny_spec

COUNT = 120
HEADER = "file,diagnosis,patient,site"
COLUMNS = {"path": "scans.csv", "label": "diagnosis", "group": "patient"}


def row(number):
    """Forty patients with three images each. One in five is ill."""
    patient = number // 3
    label = "ill" if patient % 5 == 0 else "well"
    return f"images/{number}.png,{label},p{patient},{['NO', 'SE', 'UK', 'US'][patient % 4]}"


ROWS = [row(number) for number in range(COUNT)]


def write(rows=ROWS, header=HEADER, name="scans.csv"):
    Path(name).write_text("\n".join([header, *rows]), encoding="utf-8")


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    """Each image's first pixel is its number."""
    folder = tmp_path_factory.mktemp("pictures")
    for number, image in enumerate(np.random.default_rng(0).integers(1, 256, (COUNT, 8, 8))):
        image[0, 0] = number
        Image.fromarray(image.astype(np.uint8)).save(folder / f"{number}.png")
    return folder


@pytest.fixture(autouse=True)
def scans(pictures, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("images").symlink_to(pictures)
    write()


@pytest.fixture
def read(loaded):
    return lambda train=(), **block: loaded(train=COLUMNS | dict(train), canvas=8, **block)


def numbers(data):
    """The images of each split."""
    sets = {"train": data.train, **data.scored}
    rows = {name: each.images[torch.arange(len(each))] for name, each in sets.items()}
    return {name: set(images[:, 0, 0, 0].tolist()) for name, images in rows.items()}


def patients(data):
    return {name: {number // 3 for number in own} for name, own in numbers(data).items()}


def are_apart(sets):
    return all(one.isdisjoint(other) for one, other in combinations(sets, 2))


def test_each_patient_is_in_one_split_and_each_class_in_all(read):
    data = read()
    assert data.class_names == ("ill", "well") and not data.warnings
    assert are_apart(patients(data).values())
    assert [len(own) for own in patients(data).values()] == [28, 6, 6]
    for each in (data.train, *data.scored.values()):
        firsts = each.images[torch.arange(len(each))][:, 0, 0, 0]
        assert each.labels.flatten().tolist() == (firsts // 3 % 5 > 0).long().tolist()
        assert 0.15 < (each.labels == 0).float().mean() < 0.25


def test_the_splits_of_a_stored_sweep_never_change(read):
    assert patients(read())["test/clean"] == {2, 3, 9, 10, 19, 39}
    assert patients(read(folds=5, fold=1))["val/clean"] == {2, 9, 10, 13, 19, 39}


def test_the_order_of_the_rows_does_not_move_a_patient(read):
    before = patients(read())
    write(ROWS[::-1])
    assert patients(read()) == before


TEXT = "\n".join([HEADER, *ROWS])


@pytest.mark.parametrize(
    "content",
    [
        TEXT.replace(",", ";").replace("\n", "\r\n").encode("utf-8-sig"),
        TEXT.replace(",", "\t").encode("utf-16"),
        f"Données, 2024,,\n\n{TEXT}\n,,,\n".encode("cp1252"),
        f"sep=;\n{TEXT.replace(',', ' ; ')}".encode(),
        TEXT.replace("images/", ".\\images\\").encode(),
        TEXT.replace("images/", "C:\\Users\\Ada\\images\\").encode(),
        TEXT.replace(HEADER, HEADER.upper()).encode(),
    ],
    ids=["semicolons", "utf-16", "title", "spaces", "backslashes", "drive", "capitals"],
)
def test_a_table_is_read_as_people_save_it(content, read):
    plain = read()
    Path("scans.csv").write_bytes(content)
    assert read().fingerprint == plain.fingerprint


def test_images_may_lie_elsewhere_and_lack_their_ending(read):
    plain = numbers(read())
    write([each.removeprefix("images/").replace(".png", "") for each in ROWS])
    with pytest.raises(InputError, match=r"nor does any other.*`root`"):
        read()
    assert numbers(read({"root": "images", "suffix": ".png"})) == plain


@pytest.mark.parametrize(
    ("fifth", "message"),
    [
        ("images/lost.png,well,p1,SE", r"the image of row 5, images/lost\.png, does not exist\."),
        ("images/3.png,,p1,SE", "row 5 has no label: its 'diagnosis' is empty"),
        ("images/3.png,well", "row 5 has no group"),
        ("images/3.png,well, mostly,p1,SE", "row 5 has more cells than the header"),
        ('images/3.png,well,p1,"SE', "row 5 has a stray quote"),
        ("images/0.png,well,p1,SE", "the label 'ill' in row 2, and 'well' in row 5"),
    ],
)
def test_a_faulty_row_is_named(fifth, message, read):
    write([*ROWS[:3], fifth, *ROWS[4:]])
    with pytest.raises(InputError, match=message):
        read()


@pytest.mark.parametrize(
    ("train", "block", "message"),
    [
        ({"label": "diagnoses"}, {}, "no column 'diagnoses'.*Did you mean 'diagnosis'"),
        ({"lable": "x"}, {}, "data.train.lable: unknown key. Did you mean 'label'"),
        ({"path": "images"}, {}, "data.train.label: .*needs a table"),
        ({"split": "site"}, {}, "row 2 has the split 'NO'"),
        ({"group": "diagnosis"}, {}, "too few groups"),
        ({}, {"folds": 41, "fold": 40}, "too few groups for 41 folds"),
        ({}, {"folds": 3, "fold": 3}, "data.fold: "),
        ({}, {"hold_out": "UK"}, "no domain is called 'UK'. Give the training set"),
        ({"domain": "site"}, {"hold_out": "FR"}, "Choose from: NO, SE, UK, US"),
    ],
)
def test_faulty_options_are_explained(train, block, message, read):
    with pytest.raises(InputError, match=message):
        read(train, **block)


def test_names_that_look_like_numbers_or_gaps_are_kept_apart(read):
    labels = ["007", "7", "NA", "7.0"]
    write([f"images/{n}.png,{labels[n % 4]},{'0' * (n % 2)}{n // 2},UK" for n in range(COUNT)])
    data = read()
    assert data.class_names == ("007", "7", "7.0", "NA")
    assert len(data.train.tags["group"].unique()) == len(data.train)
    warnings = "\n".join(data.warnings)
    assert "'007' (row 2) and '7' (row 3) count as two labels" in warnings
    assert "'0' (row 2) and '00' (row 3) count as two groups" in warnings
    assert "'NA' (row 4) counts as a label" in warnings


def test_a_column_of_patients_that_is_not_used_is_pointed_out(loaded, read):
    [warning] = loaded(train={"path": "scans.csv", "label": "diagnosis"}).warnings
    assert "`group: patient`" in warning
    assert not read({"group": "none"}).warnings


def test_a_tables_own_splits_are_kept_unless_they_part_a_patient(read):
    write([f"{row(n)},{'Test' if n < 30 else 'train'}" for n in range(COUNT)], f"{HEADER},split")
    data = read()
    assert numbers(data)["test/clean"] == set(range(30)) and are_apart(patients(data).values())
    folded = read(folds=2, fold=0)
    assert set().union(*numbers(folded).values()) == set(range(30, COUNT))
    assert "test images go unused" in folded.warnings[0]
    unseen = numbers(read({"domain": "site"}, hold_out="NO"))["test/unseen"]
    assert unseen == {n for n in range(COUNT) if n // 3 % 4 == 0}

    write([f"{row(n)},{'test' if n < 31 else 'train'}" for n in range(COUNT)], f"{HEADER},split")
    with pytest.raises(InputError, match="'p10' has the split 'test' in row 32, and 'train' in"):
        read()
    assert are_apart(patients(read({"split": "none"})).values())


def test_the_folds_test_each_patient_once(read):
    folds = [read(folds=4, fold=fold) for fold in range(4)]
    tested = [numbers(data)["test/clean"] for data in folds]
    assert are_apart(tested) and set().union(*tested) == set(range(COUNT))
    assert len({data.fingerprint for data in folds}) == 4
    for data in folds:
        assert are_apart(patients(data).values())
        assert sum(map(len, numbers(data).values())) == COUNT
        assert data.scored["test/clean"].labels.flatten().bincount().tolist() == [6, 24]


def test_a_built_in_set_has_folds_too(loaded):
    one, other = (loaded(folds=10, fold=fold) for fold in (0, 1))
    assert (len(one.train), len(one.scored["test/clean"])) == (9000, 1000)
    assert are_apart(set(each.scored["test/clean"].source.tolist()) for each in (one, other))


def test_uneven_groups_with_mixed_labels_still_give_even_splits():
    random = np.random.default_rng(0)
    groups = torch.from_numpy(np.repeat(np.arange(200), random.geometric(0.2, 200)))
    labels = torch.from_numpy(random.choice(3, len(groups), p=[0.85, 0.1, 0.05]))
    # The rarest class has just enough patients for three splits.
    labels[torch.isin(groups, torch.tensor([1, 2, 3]))] = 3
    rows = torch.arange(len(groups))
    objects = Objects(rows, labels, rows, {"group": groups})
    splits = carved(objects, rows, {"test": 0.15, "val": 0.15})
    expected = {"train": 0.7, "val": 0.15, "test": 0.15}
    for name, own in splits.items():
        shares = labels[own].bincount(minlength=4) / labels.bincount()
        assert shares[:3].tolist() == pytest.approx([expected[name]] * 3, abs=0.03)
        assert shares[3] > 0
    for fold in range(5):
        shares = labels[Division(5, fold).fold_rows(objects)[0]].bincount()[:3]
        assert (shares / labels.bincount()[:3]).tolist() == pytest.approx([0.2] * 3, abs=0.03)


def test_smaller_training_sets_are_nested_and_in_proportion(read):
    small, large = (read(train_size=size) for size in (20, 50))
    assert numbers(small)["train"] < numbers(large)["train"]
    assert numbers(small)["test/clean"] == numbers(large)["test/clean"]
    assert [int((data.train.labels == 0).sum()) for data in (small, large)] == [5, 11]


def test_a_held_out_domain_is_only_tested(read):
    data = read({"domain": "site"}, hold_out="SE")
    assert list(data.scored) == ["val/clean", "test/clean", "test/unseen"]
    assert patients(data)["test/unseen"] == set(range(1, 40, 4))
    assert are_apart(patients(data).values())
    seen = {}
    for batch in data.train.batches(16, seed=0):
        firsts = (255 * batch.images[:, 0, 0, 0]).round().long()
        seen |= zip(firsts.tolist(), torch.stack([*batch.tags.values()], 1).tolist(), strict=True)
    assert {(n // 3 % 4, domain) for n, (_, domain) in seen.items()} == {(0, 0), (2, 1), (3, 2)}
    groups = dict({(group, n // 3) for n, (group, _) in seen.items()})
    assert sorted(groups) == list(range(len(seen) // 3)) and len(set(groups.values())) == len(
        groups
    )


def test_a_patient_of_the_held_out_domain_is_trained_on_nowhere(read):
    write([*ROWS[:3], "images/3.png,well,p1,UK", *ROWS[4:]])
    data = read({"domain": "site"}, hold_out="UK")
    assert are_apart(patients(data).values()) and 1 in patients(data)["test/unseen"]
    assert "2 images of other domains are left out" in data.warnings[0]


def test_top_folders_may_be_domains(loaded):
    for at, name in enumerate(["art", "photo", "sketch"]):
        images = [np.array(Image.open(f"images/{n}.png")) for n in range(40 * at, 40 * at + 40)]
        write_folders(Path("styles", name), images, ["cat", "dog"] * 20)
    train = {"path": "styles", "domains": True}
    assert DataOptions.parse({"train": train}).train.domain_names() == ("art", "photo", "sketch")
    options = DataOptions.parse({"train": train, "hold_out": "photo"})
    assert DataOptions.parse(options.model_dump(mode="json")) == options
    found = numbers(loaded(train=train, hold_out="photo", canvas=8))
    assert found["test/unseen"] == set(range(40, 80)) and are_apart(found.values())
    assert Counter(number // 40 for number in found["val/clean"]) == {0: 6, 2: 6}
    with pytest.raises(InputError, match="`domains: true`"):
        loaded(train={"path": "styles"})


def test_a_scored_table_has_the_same_columns_and_other_patients(read):
    score = [{"name": "later", "path": "later.csv"}]
    write(ROWS[:90])
    write(ROWS[90:], name="later.csv")
    data = read(score=score)
    assert numbers(data)["test/later"] == set(range(90, COUNT))
    assert data.scored["test/later"].groups["group"].bincount()[30:].tolist() == [3] * 10
    write([each.replace(",p3", ",p") for each in ROWS[90:]], name="later.csv")
    with pytest.raises(
        InputError, match=r"later\.csv: .* of its groups.*also have training images"
    ):
        read(score=score)


def test_a_scored_sets_loader_takes_keywords(read, mine):
    def later(count: int, split="a"):
        images = np.random.default_rng(ord(split)).integers(256, size=(2, count, 8, 8), dtype="u1")
        halves = [list(zip(half, ["ill", "well"] * count, strict=False)) for half in images]
        return dict(zip(["val", "test"], halves, strict=True))

    entry = {"name": "later", "set": "own", "path": mine(later), "split": "b"}
    data = read(score=[entry | {"count": [4, 6]}])
    assert [len(data.scored[name]) for name in ("val/later/4", "test/later/6")] == [4, 6]
    with pytest.raises(InputError, match=r"cont: unknown key. Did you mean 'count'"):
        read(score=[entry | {"cont": 4}])


def spec_of(loss=None, train=(), **data):
    data = {"train": COLUMNS | dict(train), "canvas": 8} | data
    training = {"epochs": 1, "batch_size": 16, "loss": loss}
    search = {"trials": 1, "confirm": 0}
    arms = {"a": {"model": "cnn", "depth": 1, "width": 2}}
    return tiny_spec(data=data, training=training, search=search, arms=arms)


BATCHES = []


def by_domain(model, images, labels, domain, groups=None):
    BATCHES.append(((255 * images[:, 0, 0, 0]).round().long(), domain, groups))
    return torch.nn.functional.cross_entropy(model(images), labels)


def with_a_keyword(model, images, labels, domain, groups=2):
    assert (domain, groups) == ("pixels", 2)
    return torch.nn.functional.cross_entropy(model(images), labels)


def test_an_own_loss_gets_each_images_domain_and_group(tmp_path):
    loss = f"{__name__}:by_domain"
    snapshot = run_without_ray(spec_of(loss, {"domain": "site"}, hold_out="NO"), tmp_path)
    assert [trial.state for trial in snapshot.trials] == ["complete"]
    for firsts, domain, groups in BATCHES[-3:]:
        assert torch.equal(domain, firsts // 3 % 4 - 1)
        assert torch.equal(groups[:, None] == groups, firsts[:, None] // 3 == firsts // 3)
    with pytest.raises(InputError, match=r"training\.loss\.domain: .*needs each image's domain"):
        resolve(spec_of(loss))


def test_a_keyword_that_is_called_domain_stays_one_and_intervals_draw_patients(tmp_path):
    loss = {"use": f"{__name__}:with_a_keyword", "domain": "pixels"}
    spec = spec_of(loss, folds=2, fold=0, score=["fog"])
    snapshot = run_without_ray(spec | {"search": {"trials": 1, "confirm": 1}}, tmp_path)
    for metric in ("test/clean", "test/fog"):
        [run] = read_predictions(snapshot, snapshot.trials, metric)
        assert np.array_equal(
            run.unit[:, None] == run.unit, run.source[:, None] // 3 == run.source // 3
        )
    # Where a patient's three images are right or wrong together, they count as one.
    right = np.isin(run.unit, np.unique(run.unit)[::2])
    whole, apart = (gap_in_answers(r, [right], [~right]) for r in (run, replace(run, group=None)))
    assert (whole.high - whole.low) / (apart.high - apart.low) == pytest.approx(3**0.5, rel=0.15)


def test_check_says_what_it_understood():
    sweep = resolve(spec_of(train={"domain": "site"}, hold_out="UK"))
    text = re.sub(" +", " ", "\n".join(describe_data(sweep, None).notes))
    assert "scans.csv has 120 rows, in which 'file' is the image, 'diagnosis' is the label" in text
    assert re.search(r"domains NO \(\d+\), SE \(\d+\), US \(\d+\)\. UK is held out", text)
    assert "split images groups in a class" in text and "test/unseen 30 10 6 to 24" in text


def test_an_accent_is_the_same_however_it_is_saved(read):
    rows = [each.replace(",p0,", ",Zo\u00eb,") for each in ROWS]
    write(rows)
    plain = read()
    write([rows[0].replace("\u00eb", "e\u0308"), *rows[1:]])
    assert read().fingerprint == plain.fingerprint
    write([rows[0].replace("\u00eb", "\u00eb."), *rows[1:]])
    assert "count as two groups" in read().warnings[0]
