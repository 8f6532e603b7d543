"""What is refused before a sweep starts, and how it is explained."""

from dataclasses import replace

import pytest
from mlflow import MlflowClient

from sweeper import InputError, SweeperError
from sweeper.cluster.destination import check_queryable, choose_server
from sweeper.cluster.request import Request
from tests.cluster.stack import DASHBOARD, MLFLOW
from tests.support import tiny_spec

pytestmark = [pytest.mark.cluster, pytest.mark.xdist_group("stack")]

NOTHING_LISTENS = "http://127.0.0.1:9"
SECOND_TRY = """
import os, sys, sweeper
try:
    sweeper.Cluster()
except sweeper.InputError:
    os.environ["RAY_AUTH_TOKEN"] = sys.argv[1]
    print(sweeper.Cluster())
"""


@pytest.fixture
def request_for_mlflow(stack):
    return Request("0", {}, None, None, MLFLOW, check_queryable(MLFLOW, "any"))


@pytest.mark.parametrize(
    ("variables", "status", "message"),
    [
        ({"RAY_AUTH_TOKEN": None}, 2, "needs a token, and none is set here. Set RAY_AUTH_TOKEN"),
        ({"RAY_AUTH_TOKEN": "guess"}, 2, "refused this machine's token. Set RAY_AUTH_TOKEN"),
        ({"RAY_AUTH_TOKEN": None, "RAY_AUTH_TOKEN_PATH": "gone"}, 2, "gone is unreadable"),
        ({"RAY_API_SERVER_ADDRESS": None}, 2, "Give the URL of the cluster's dashboard"),
        ({"RAY_API_SERVER_ADDRESS": "head:6379"}, 2, "got 'head:6379'"),
        ({"RAY_API_SERVER_ADDRESS": MLFLOW}, 1, "not as a Ray dashboard does"),
        ({"RAY_API_SERVER_ADDRESS": "http://ada:pa55@127.0.0.1:9"}, 1, "at http://***@127.0.0.1:9"),
    ],
)
def test_a_cluster_out_of_reach(laptop, variables, status, message):
    assert message in laptop.sweeper("status", status=status, **variables).stderr


def test_a_wrong_token_can_be_corrected_without_restarting_python(stack, laptop):
    done = laptop.python("-c", SECOND_TRY, stack.token, RAY_AUTH_TOKEN="mistyped")
    assert done.stdout == f"<Cluster {DASHBOARD}>\n"


def submit_with_an_old(package, laptop):
    metadata = laptop.folder / "site" / f"{package}-0.0.1.dist-info" / "METADATA"
    metadata.parent.mkdir(parents=True)
    metadata.write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: 0.0.1\n")
    spec = laptop.write(tiny_spec("misfit"))
    return laptop.sweeper("submit", spec, status=2, PYTHONPATH="site").stderr


def test_another_ray_than_the_clusters(laptop):
    assert "installed with Ray 0.0.1" in submit_with_an_old("ray", laptop)


def test_another_sweeper_than_the_clusters(laptop):
    assert "the job came from 0.0.1" in submit_with_an_old("robustness_sweeper", laptop)
    assert "misfit failed: The cluster has Sweeper" in laptop.sweeper("status", "misfit").stdout
    assert MlflowClient(MLFLOW).get_experiment_by_name("misfit") is None


def test_a_sweep_that_the_cluster_never_had(laptop):
    assert "has had no sweep 'unheard'" in laptop.sweeper("stop", "unheard", status=2).stderr


def test_a_name_that_a_shell_would_act_on(laptop):
    spec = laptop.write(tiny_spec("a; touch $(id -u)"))
    assert "can't be a name" in laptop.sweeper("submit", spec, status=2).stderr


def test_queries_that_would_read_a_local_database():
    with pytest.raises(InputError, match="need an MLflow server"):
        check_queryable("sqlite:///mlflow.db", "any")


def test_a_server_that_is_down(stack):
    with pytest.raises(SweeperError, match="--no-check-tracking submits anyway"):
        check_queryable(NOTHING_LISTENS, "any")


def test_artifacts_that_would_stay_on_the_head(stack, tmp_path):
    MlflowClient(MLFLOW).create_experiment("on-disk", artifact_location=str(tmp_path))
    with pytest.raises(InputError, match="would stay on the head node"):
        check_queryable(MLFLOW, "on-disk")


def test_a_head_that_writes_to_another_server(request_for_mlflow, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", MLFLOW)
    request = replace(request_for_mlflow, tracking_uri=NOTHING_LISTENS, server_mark="another")
    with pytest.raises(InputError, match=r"5000 is not the server that you query.\n.*:9 failed"):
        choose_server(request)


@pytest.mark.parametrize("heads_own", ["", "sqlite:///mlflow.db", NOTHING_LISTENS])
def test_a_head_without_that_server_takes_the_users_uri(request_for_mlflow, monkeypatch, heads_own):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", heads_own)
    assert choose_server(request_for_mlflow) == MLFLOW


def test_unchecked_a_server_may_be_down_but_there_must_be_one():
    request = Request("0", {}, None, None, NOTHING_LISTENS, server_mark=None)
    assert choose_server(request) == NOTHING_LISTENS
    with pytest.raises(InputError, match="It knows of no server"):
        choose_server(replace(request, tracking_uri=None))
