"""What an experiment says of its sweep, and which runs it marks."""

import pytest
from mlflow import MlflowClient

import sweeper
from sweeper.tracking import front_page
from sweeper.tracking.sync import sync
from tests.analysis.builders import Study, arm, sweep
from tests.support import opened, run_in_process, tiny_spec, toy_arm, trial_runs

NOTE = "mlflow.note.content"


def spec(trials):
    search = {"trials": trials, "confirm": 2, "sampler": "qmc"}
    return tiny_spec(search=search, arms={"a": toy_arm(), "b": toy_arm()})


def marks(uri):
    runs = trial_runs(uri, "tiny")[0]
    return {run.info.run_id: run.data.tags["winner"] for run in runs if "winner" in run.data.tags}


def test_the_verdict_and_the_marks_follow_a_sweep_that_is_extended(tmp_path):
    client = MlflowClient(uri := f"sqlite:///{tmp_path}/mlflow.db")
    for trials in (1, 3):
        with opened(tmp_path, spec(trials)) as workspace:
            workspace.update_header(state="running")
            sync(workspace, uri, print, False)
            experiment = client.get_experiment_by_name("tiny")
            assert "is not finished" in experiment.tags[NOTE]
            assert "Verdict" not in experiment.tags[NOTE]
            assert marks(uri) == {}
            mine = f"Mine, {trials}.\n\n{experiment.tags[NOTE]}"
            client.set_experiment_tag(experiment.experiment_id, NOTE, mine)
            run_in_process(workspace)
            sync(workspace, uri, print, False)
        results, wanted = sweeper.load("tiny", home=tmp_path), {}
        for best in (results.best(arm=name) for name in "ab"):
            wanted |= dict.fromkeys(best.run_ids, "confirmation") | {best.run_id: "best"}
        assert marks(uri) == wanted
        text = client.get_experiment_by_name("tiny").tags[NOTE]
        assert text.startswith(f"Mine, {trials}.")
        assert results.compare().sentences[0] in text
        assert text.count("<b>Warning:") == len(results.compare().warnings)
        assert results.compare().sentences[0] in trial_runs(uri, "tiny")[1].data.tags[NOTE]


def test_every_run_names_its_data_and_a_registered_model_its_run(trained_home, tmp_path):
    client = MlflowClient(uri := f"sqlite:///{trained_home}/mlflow.db")
    for run in trial_runs(uri, "tiny")[0]:
        assert [each.dataset.name for each in run.inputs.dataset_inputs] == ["mnist-sample"]
    results = sweeper.load("tiny", home=trained_home)
    results.export(tmp_path, arm="cnn", register="traced")
    version, best = client.get_model_version("traced", "1"), results.best(arm="cnn")
    assert version.run_id == best.run_id
    # Other tests register models from this run too, and MLflow lists them in no fixed order.
    outputs = client.get_run(best.run_id).outputs.model_outputs
    models = [client.get_logged_model(output.model_id) for output in outputs]
    (model,) = [model for model in models if model.name == "traced"]
    assert model.params["width"] == str(best.config["width"])


@pytest.mark.parametrize("arms", [2, 40])
def test_a_description_fits_keeps_text_as_text_and_never_drops_a_warning(arms):
    note = "<img src=x>**bold**"
    study = Study(sweep({f"a{at}": arm(note=[note]) for at in range(arms)}))
    for at in range(arms):
        study.confirm(f"a{at}", [0.1 + at / 50, 0.11 + at / 50, 0.12 + at / 50], {"note": note})
    snapshot = study.snapshot(run_ids={trial.key: "0" * 32 for trial in study.trials})
    found = front_page.headline(snapshot)
    for warnings in (["short"], ["long " * 2000]):
        said = front_page.Headline(found.sentences, warnings, found.scores)
        text = front_page.with_verdict(snapshot, said, "#/runs", front_page.LIMIT)
        assert len(text) <= front_page.LIMIT
        assert "<img" not in text
        assert ("Warning:" in text) == (found.sentences[0] in text) == (warnings == ["short"])
