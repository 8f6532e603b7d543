"""The files that start a cluster, as far as they can be checked without their platforms."""

import json
import re
import subprocess
import sys
from importlib.metadata import version

import pytest
from ruamel.yaml import YAML

from tests.cluster.stack import compose_config
from tests.support import ROOT

pytestmark = pytest.mark.cluster

SECRETS = {"POSTGRES_PASSWORD": "first-secret", "RAY_AUTH_TOKEN": "second-secret"}
SOURCES = re.findall(r"^!(.+)$", (ROOT / ".dockerignore").read_text(), re.MULTILINE)


@pytest.fixture(scope="module")
def services():
    config = compose_config(ROOT / ".env.example", **SECRETS)
    assert (config.returncode, config.stderr) == (0, "")
    return json.loads(config.stdout)["services"]


@pytest.mark.parametrize("missing", SECRETS)
def test_compose_has_no_default_secret(missing):
    config = compose_config(ROOT / ".env.example", **SECRETS | {missing: ""})
    assert config.returncode != 0
    assert missing in config.stderr


def test_compose_publishes_on_loopback_and_keeps_secrets_out_of_commands(services):
    ports = [port for service in services.values() for port in service.get("ports", ())]
    assert {(port["host_ip"], port["target"]) for port in ports} == {
        ("127.0.0.1", 5000),
        ("127.0.0.1", 8265),
    }
    assert not [service for service in services.values() if "secret" in str(service["command"])]


def test_no_service_runs_as_root_or_without_a_health_check(services):
    assert re.findall(r"^USER (.+)$", (ROOT / "Dockerfile").read_text(), re.MULTILINE) == ["1000"]
    for service in services.values():
        assert service.get("user") == (None if "build" in service else "postgres")
        assert service["healthcheck"]["test"]


def test_what_must_last_is_in_named_volumes(services):
    def kept(name):
        return {v["target"] for v in services[name]["volumes"] if v["type"] == "volume"}

    head = services["head"]["environment"]
    assert kept("head") == {head["SWEEPER_HOME"], head["SWEEPER_DATA"]}
    assert kept("postgres") == {"/var/lib/postgresql/data"}
    [artifacts] = kept("mlflow")
    assert f"--artifacts-destination={artifacts}" in services["mlflow"]["command"][-1].split()


def test_gpu_workers_are_plain_workers_with_gpus(services):
    plain, gpu = services["worker"], services["gpu-worker"]
    differing = {key for key in plain | gpu if plain.get(key) != gpu.get(key)}
    assert differing == {"command", "deploy", "profiles"}
    assert gpu["command"] == [word for word in plain["command"] if "--num-cpus" not in word]
    assert gpu["deploy"]["resources"]["reservations"]["devices"][0]["capabilities"] == ["gpu"]


def test_rays_object_store_fits_in_shared_memory(services):
    for name in ("head", "worker", "gpu-worker"):
        most = services[name]["environment"]["RAY_DEFAULT_OBJECT_STORE_MAX_MEMORY_BYTES"]
        assert int(most) < int(services[name]["shm_size"])


def test_the_launcher_file_fits_rays_schema_and_installs_this_checkout():
    from ray.autoscaler._private.util import prepare_config, validate_config

    config = YAML(typ="safe").load(ROOT / "jobs/ray-cluster.yaml")
    validate_config(prepare_config(config))
    assert config["auth"]["ssh_private_key"]
    assert sorted(config["file_mounts"].values()) == sorted(SOURCES)
    assert all((ROOT / source).exists() for source in SOURCES)


def test_the_launcher_starts_the_autoscaler_that_can_use_listed_machines():
    from ray.autoscaler._private.util import prepare_config, with_envs

    config = prepare_config(YAML(typ="safe").load(ROOT / "jobs/ray-cluster.yaml"))
    *_, start = with_envs(config["head_start_ray_commands"], {"RAY_enable_autoscaler_v2": "1"})
    asking = (
        f"ray() {{ {sys.executable} -c 'import ray; print(ray._config.enable_autoscaler_v2())'; }}"
    )
    assert subprocess.check_output(["bash", "-c", f"{asking}; {start}"], text=True) == "False\n"


def test_the_rayjob_names_these_versions_and_a_lasting_workspace():
    claim, job = YAML(typ="safe").load_all(ROOT / "jobs/rayjob.yaml")
    cluster = job["spec"]["rayClusterSpec"]
    pod = cluster["headGroupSpec"]["template"]["spec"]
    [head] = pod["containers"]
    assert cluster["rayVersion"] == version("ray")
    assert head["image"].endswith(f":{version('robustness-sweeper')}")

    paths = {mount["name"]: mount["mountPath"] for mount in head["volumeMounts"]}
    volumes = {paths[volume["name"]]: volume for volume in pod["volumes"]}
    home = next(entry["value"] for entry in head["env"] if entry["name"] == "SWEEPER_HOME")
    lasting = volumes[home.rpartition("/")[0]]["persistentVolumeClaim"]
    assert lasting["claimName"] == claim["metadata"]["name"]
    assert "configMap" in volumes[job["spec"]["entrypoint"].split()[-1].rpartition("/")[0]]


def test_the_scripts_pass_shellcheck():
    scripts = [ROOT / "jobs/slurm.sh", ROOT / ".ci/run"]
    checked = subprocess.run(["shellcheck", *scripts], capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout
