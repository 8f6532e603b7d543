"""What the core counts on from every trainer, and from the one that the architecture page shows."""

import json
import math
import pickle
import re
import subprocess
import sys
import types
from dataclasses import replace
from itertools import islice

import pytest

from sweeper.errors import InputError
from sweeper.record.trials import Trial
from sweeper.record.workspace import read_stored
from sweeper.report.page import write_report
from sweeper.runtime.resuming import load_inputs
from sweeper.runtime.running import run_assignment
from sweeper.spec.configs import Configs
from sweeper.spec.document import parse_yaml
from sweeper.spec.metrics import SECONDS, split_of
from sweeper.spec.resolve import resolve
from sweeper.spec.sweep import Sweep
from sweeper.trainer import TRAINERS, Assignment, Host, Report, trainer_for
from sweeper.verdict.verdict import compare
from tests.support import ROOT, run_without_ray
from tests.trainers.examples import EXAMPLES

DOCUMENTED = "from the architecture page"


@pytest.fixture(scope="module", params=[*TRAINERS, DOCUMENTED])
def spec(request):
    if request.param != DOCUMENTED:
        yield EXAMPLES[request.param]
        return
    page = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    blocks = dict(re.findall(r"```(python|yaml)\n(.*?)```", page, re.DOTALL))
    [(kind, name, trainer)] = re.findall(r'`"(\w+)": "([\w.]+):(\w+)"`', page)
    module = types.ModuleType(name)
    exec(blocks["python"], vars(module))
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, name, module)
        patch.setitem(TRAINERS, kind, f"{name}:{trainer}")
        yield parse_yaml(blocks["yaml"].encode(), "the page")
    trainer_for.cache_clear()


@pytest.fixture(scope="module")
def sweep(spec):
    return resolve(spec)


@pytest.fixture(scope="module")
def host(sweep):
    return Host(cpus=1, gpus=0, data=load_inputs(sweep, None, None).data)


def assignment(sweep, seed=7, config=0, **fields):
    configs = Configs(sweep, "a")
    point = next(islice(configs.buildable(), config, None))
    trial = Trial("a", 0, "search", configs.identify(point), point, 0, seed)
    trial = replace(trial, metrics=configs.costs(point))
    files = sweep.contestants["a"].trainer.attachments(sweep, trial)
    return pickle.loads(pickle.dumps(Assignment(sweep, trial, files=files, **fields)))


def run(job, host):
    reports = pickle.loads(pickle.dumps(list(run_assignment(job, host))))
    job.sweep.contestants["a"].trainer.release(host)
    assert reports[-1].state == "complete", reports[-1].reason
    return reports


def measured(reports):
    found = {}
    for each in reports:
        found |= (each.evaluation.metrics if each.evaluation else {}) | each.metrics
    return found


def score(job, host):
    return measured(run(job, host))[job.sweep.objective]


@pytest.fixture(scope="module")
def reports(sweep, host):
    return run(assignment(sweep), host)


def test_a_query_can_import_every_trainer_without_a_heavy_library():
    code = "import sys; from sweeper.trainer import *; [*map(trainer_for, TRAINERS)]"
    loaded = subprocess.check_output([sys.executable, "-c", f"{code}; print(*sys.modules)"])
    assert not {"torch", "ray", "optuna", "mlflow"} & set(loaded.decode().split())


def test_the_stored_sweep_and_its_spec_mean_the_same_again(sweep):
    assert Sweep.model_validate_json(sweep.model_dump_json()).as_spec() == sweep.as_spec()
    assert resolve(sweep.as_spec()) == sweep


def test_a_faulty_arm_is_refused_with_its_path(spec, sweep):
    body = spec["arms"]["a"] | {sweep.contestants["a"].kind: 3}
    with pytest.raises(InputError, match=r"^arms\.a\."):
        resolve(spec | {"arms": {"a": body}})


def test_each_config_has_one_id_of_its_own(sweep):
    points = list(islice(Configs(sweep, "a").buildable(), 3))
    ids, again = (list(map(Configs(sweep, "a").identify, points)) for _ in range(2))
    assert ids == again and len(set(ids)) == 3


def test_a_trial_is_a_stream_of_evaluations_that_ends_once(reports):
    *running, _ = reports
    assert all(each.state == "running" for each in running)
    steps = [each.evaluation.step for each in reports if each.evaluation]
    assert steps == sorted(steps)
    json.dumps([each.evaluation for each in reports], allow_nan=False)


def test_a_trainer_that_forgets_its_last_report_fails_the_trial(sweep, host, monkeypatch):
    monkeypatch.setattr(sweep.contestants["a"].trainer, "train", lambda *_: iter([Report()]))
    first, last = run_assignment(assignment(sweep), host)
    assert (first.state, last.state) == ("running", "failed")
    assert "without a report that is `complete`" in last.reason


def test_a_trial_measures_what_is_declared_and_sees_no_test_data(sweep, reports):
    found = assignment(sweep).trial.metrics | measured(reports)
    assert found.keys() >= {name for name in sweep.metrics if split_of(name) != "test"}
    assert all(map(math.isfinite, found.values())) and found[SECONDS] >= 0
    assert all(sweep.metric(name).goal for name in found)
    assert "test" not in map(split_of, found)


def test_a_confirmation_measures_every_declared_metric(sweep, host):
    job = assignment(sweep, scores_test=True)
    assert (job.trial.metrics | measured(run(job, host))).keys() >= sweep.metrics.keys()


def test_the_seed_and_the_config_alone_decide_the_result(sweep, host, reports):
    def result(reports):
        return {k: v for k, v in measured(reports).items() if split_of(k) != "cost"}

    assert result(run(assignment(sweep, seed=8), host)) != result(reports)
    assert result(run(assignment(sweep, config=1), host)) != result(reports)
    assert result(run(assignment(sweep), host)) == result(reports)


def test_a_pruned_trial_leaves_nothing_behind_for_the_next(sweep, host, reports):
    pruned = run_assignment(assignment(sweep, seed=8), host)
    next(pruned)
    pruned.close()
    sweep.contestants["a"].trainer.release(host)
    assert score(assignment(sweep), host) == measured(reports)[sweep.objective]


def test_a_trial_ends_alike_from_any_checkpoint_or_from_none(sweep, host, reports):
    job = assignment(sweep)
    resumed = [job]
    for at, report in enumerate(reports[:-1]):
        if report.checkpoint is not None:
            curve = tuple(each.evaluation for each in reports[: at + 1] if each.evaluation)
            trial = replace(job.trial, curve=curve, metrics=job.trial.metrics | curve[-1].metrics)
            resumed.append(replace(job, trial=trial, checkpoint=report.checkpoint))
    assert {score(each, host) for each in resumed} == {measured(reports)[sweep.objective]}


def test_a_contest_reaches_its_verdict_and_its_report(spec, tmp_path):
    arms = dict.fromkeys("ab", spec["arms"]["a"])
    run_without_ray(spec | {"arms": arms, "search": {"trials": 3, "confirm": 2}}, tmp_path)
    stored = read_stored(tmp_path, spec["name"])
    assert [trial.state for trial in stored.trials] == ["complete"] * 10
    [pair] = compare(stored).pairs.itertuples()
    assert pair.low < pair.difference < pair.high
    assert "<h1" in write_report(stored, tmp_path).read_text(encoding="utf-8")
