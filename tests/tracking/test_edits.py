"""Whatever people change in MLflow's UI, a query is right or names the cure, and the cure works."""

import shutil

import pytest
from mlflow import MlflowClient

import sweeper
from sweeper.api import refresh_reports
from sweeper.errors import InputError, SweeperError
from sweeper.record.workspace import open_stored, read_stored
from sweeper.tracking.mirror import Mirror
from sweeper.tracking.reader import list_sweeps, read_sweep
from sweeper.tracking.sync import sync
from tests.support import opened, run_in_process, tiny_spec, toy_arm

NOTE = "mlflow.note.content"


def spec(trials=1):
    search = {"trials": trials, "confirm": 1, "sampler": "random", "pruner": "none"}
    return tiny_spec(search=search, arms={"a": toy_arm()})


class Site:
    def __init__(self, home):
        self.home, self.uri = home, f"sqlite:///{home}/mlflow.db"

    def run(self, trials=1, home=None):
        with opened(home or self.home, spec(trials)) as workspace:
            sync(workspace, self.uri, pytest.fail, thorough=False)
            run_in_process(workspace)
            sync(workspace, self.uri, pytest.fail, thorough=False)

    def sync(self):
        with open_stored(self.home, "tiny", print) as workspace:
            assert sync(workspace, self.uri, pytest.fail, thorough=True) == ""

    def open(self):
        self.first = read_sweep("tiny", self.uri)
        self.client, self.summary = MlflowClient(self.uri), self.first.summary_run_id
        self.id = self.client.get_run(self.summary).info.experiment_id
        return self

    def assert_right(self, name="tiny"):
        found, stored = read_sweep(name, self.uri, self.home), read_stored(self.home, "tiny")
        assert (found.header, found.trials) == (stored.header, stored.trials)
        assert found.run_ids.items() >= self.first.run_ids.items()
        assert found.summary_run_id == self.summary

    def assert_right_or_curable(self):
        list_sweeps(self.uri, self.home)
        try:
            self.assert_right()
        except SweeperError as error:
            assert "`sweeper sync tiny`" in str(error)
        self.sync()
        self.assert_right()
        assert len(self.client.search_runs([self.id])) == len(self.first.trials) + 1
        assert [(s["name"], s["state"]) for s in list_sweeps(self.uri)] == [("tiny", "finished")]

    def tags(self):
        """Those that the UI shows, by their owner."""
        owners = {run.info.run_id: run.data.tags for run in self.client.search_runs([self.id])}
        owners[self.id] = self.client.get_experiment(self.id).tags
        return {
            owner: {key: value for key, value in tags.items() if not key.startswith("mlflow.")}
            for owner, tags in owners.items()
        }

    def edit(self, owner, key, value):
        kind = "experiment_tag" if owner == self.id else "tag"
        if value is None:
            getattr(self.client, f"delete_{kind}")(owner, key)
        else:
            getattr(self.client, f"set_{kind}")(owner, key, value)

    def artifact(self, name):
        return (self.home / "artifacts/tiny" / self.summary / "artifacts" / name).read_text()


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("original"))
    site.run()
    return site.home


@pytest.fixture
def site(original, tmp_path):
    site = Site(shutil.copytree(original, tmp_path / "home")).open()
    site.sync()
    return site


@pytest.mark.parametrize("value", [None, "99", "summary", "superseded"])
def test_every_tag_may_be_removed_or_edited(site, value):
    before = site.tags()
    for owners in ([site.id], [site.summary], site.first.run_ids.values()):
        for owner in owners:
            for key in before[owner]:
                site.edit(owner, key, value)
        site.assert_right_or_curable()
    changing = {"sweeper.index", "sweeper.synced_at", "sweeper.digest", "sweeper.scores_digest"}
    for owner, tags in site.tags().items():
        lasting = {key for key in before[owner].keys() - changing if "version." not in key}
        assert {key: tags.get(key) for key in lasting} == {k: before[owner][k] for k in lasting}


def test_an_edit_does_not_lead_to_the_earlier_index(site):
    site.run(trials=2)
    site.open()
    name, mark = site.tags()[site.summary]["sweeper.index"].split()
    other = "index/a.json.gz" if "/b." in name else "index/b.json.gz"
    for value in (other, f"{other} {mark}"):
        site.edit(site.summary, "sweeper.index", value)
        with pytest.raises(SweeperError, match="`sweeper sync tiny`"):
            read_sweep("tiny", site.uri)
    site.assert_right_or_curable()


def test_a_renamed_experiment_stays_the_sweeps(site):
    with opened(site.home, spec(2)) as workspace:
        mirror = Mirror(workspace, site.uri, pytest.fail)
        site.client.rename_experiment(site.id, "It's final (v2)")
        run_in_process(workspace)
        list(mirror.catch_up())
    site.assert_right()
    site.open()
    for tag in ("sweeper.id", "sweeper.name"):
        site.edit(site.id, tag, None)
        site.assert_right_or_curable()
    site.run(trials=3)
    site.assert_right("tiny")
    site.assert_right("It's final (v2)")
    assert [each.name for each in site.client.search_experiments()] == [
        "It's final (v2)",
        "Default",
    ]


def test_a_namesake_is_not_taken_for_the_workspaces_sweep(site, tmp_path):
    site.client.rename_experiment(site.id, "old")
    site.run(home=tmp_path / "colleague")
    site.assert_right()
    theirs = read_stored(tmp_path / "colleague", "tiny").header.id
    assert read_sweep("tiny", site.uri, tmp_path / "colleague").header.id == theirs
    assert [each["name"] for each in list_sweeps(site.uri)] == ["old", "tiny"]
    site.client.rename_experiment(site.client.get_experiment_by_name("tiny").experiment_id, "new")
    with pytest.raises(InputError, match="could mean any"):
        read_sweep("tiny", site.uri)


def test_runs_may_be_renamed_deleted_and_added(site):
    client, trial = site.client, site.first.run_ids["a-0"]
    added = [
        client.create_run(site.id, 1, tags, "summary").info.run_id
        for tags in ({}, site.tags()[trial], site.tags()[site.summary])
    ]
    for run_id in (trial, site.summary):
        client.update_run(run_id, name="mine")
        client.delete_run(run_id)
    site.assert_right()
    site.run(trials=2)
    site.assert_right()
    runs = [client.get_run(run_id).info for run_id in (trial, site.summary, *added)]
    assert {run.lifecycle_stage for run in runs} == {"active"}
    assert [run.run_name for run in runs[:2]] == ["mine", "mine"]


def test_an_edited_description_keeps_the_users_words_and_no_old_verdict(site):
    first, *others = site.client.get_experiment(site.id).tags[NOTE].split("\n\n")
    site.edit(site.id, NOTE, "\n\n".join([first.removesuffix("</p>"), "*Mine.*", *others[1:]]))
    with opened(site.home, spec(2)) as workspace:
        sync(workspace, site.uri, pytest.fail, thorough=False)
    text = site.client.get_experiment(site.id).tags[NOTE]
    assert text.count("<p") == 1
    assert "is not finished" in text
    assert text.strip().endswith("*Mine.*")


@pytest.fixture
def made(monkeypatch):
    """The names of the reports that were written. Drawing is slow, and has its own tests."""

    def write(snapshot, path, metric):
        path.parent.mkdir(exist_ok=True)
        path.write_text(f"{len(snapshot.trials)} trials by {metric}")
        names.append(path.name)
        return path

    names = []
    monkeypatch.setattr("sweeper.report.page.write_report", write)
    return names


def test_reports_follow_the_sweep(site, made, capsys):
    refresh_reports("tiny", site.home, site.uri)
    assert made == []
    early = sweeper.load("tiny", home=site.home)
    early.report()
    early.report(metric="test/clean")
    site.sync()
    refresh_reports("tiny", site.home, site.uri)
    assert len(made) == 2

    with opened(site.home, spec(2)) as workspace:
        sync(workspace, site.uri, pytest.fail, thorough=False)
    assert all("withdrawn" in site.artifact(f"report{n}.html") for n in ("", "-test-clean"))
    site.run(trials=2)
    refresh_reports("tiny", site.home, site.uri)
    early.report()
    count = len(read_stored(site.home, "tiny").trials)
    assert count > len(site.first.trials)
    assert site.artifact("report.html").startswith(f"{count} trials by None")
    assert site.artifact("report-test-clean.html").startswith(f"{count} trials by test/clean")
    assert "not attached. The sweep has changed" in capsys.readouterr().err
