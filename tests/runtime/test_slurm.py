"""`jobs/slurm.sh` under a real Slurm of two nodes, in namespaces of its own."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import sweeper
from sweeper.spec.document import to_yaml
from tests.cluster.containers import AHEAD_OF_OTHER_TESTS
from tests.support import ROOT, tiny_spec, toy_arm

CONFIGURATION = """
ClusterName=test
SlurmctldHost=site
SlurmUser=root
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SlurmdParameters=config_overrides
StateSaveLocation={folder}/state
SlurmctldPidFile={folder}/head.pid
SlurmdSpoolDir={folder}/%n
SlurmdPidFile={folder}/%n.pid
NodeName=first NodeAddr=192.0.2.1 NodeHostname=first Port=17001 CPUs=8
NodeName=second NodeAddr=192.0.2.1 NodeHostname=second Port=17002 CPUs=8
PartitionName=all Nodes=ALL Default=YES State=UP
"""
SITE = """
ip link set lo up
ip address add 192.0.2.1 dev lo  # Slurm wants an address beside 127.0.0.1.
mount --bind hosts /etc/hosts
mkdir -p /tmp/ray others
mount --bind -o ro others /tmp/ray  # As if it were another user's.
hostname site
mkdir state first second
slurmctld -D 2>slurm.log &
slurmd -D -N first 2>>slurm.log &
slurmd -D -N second 2>>slurm.log &
until [ "$(sinfo --noheader --states=idle --format=%D)" = 2 ]; do sleep 1; done
sbatch --cpus-per-task=1 --output=job.log "$0" spec.yaml
while [ -n "$(squeue --noheader)" ]; do sleep 1; done
scontrol show job
"""
ALONE = ["unshare", "--fork", "--kill-child", "--pid", "--net", "--uts", "--mount", "--mount-proc"]


@pytest.mark.cluster
def test_a_sweep_uses_just_its_allocation_on_each_node(tmp_path):
    notes = tmp_path / "steps"
    arm = toy_arm("Witness", pause=0.5, note=str(notes))
    spec = tiny_spec(search={"trials": 6, "confirm": 0, "pruner": "none"}, arms={"a": arm})
    (tmp_path / "spec.yaml").write_text(to_yaml(spec))
    (tmp_path / "hosts").write_text("127.0.0.1 localhost\n192.0.2.1 site first second\n")
    (tmp_path / "slurm.conf").write_text(CONFIGURATION.format(folder=tmp_path))
    settings = {
        "SLURM_CONF": str(tmp_path / "slurm.conf"),
        "PATH": f"{Path(sys.executable).parent}:/usr/sbin:{os.environ['PATH']}",
        "PYTHONPATH": str(ROOT),
        "CUDA_VISIBLE_DEVICES": "0,1",
    }
    done = subprocess.run(
        [*AHEAD_OF_OTHER_TESTS, *ALONE, "bash", "-ec", SITE, ROOT / "jobs/slurm.sh"],
        cwd=tmp_path,
        env=os.environ | settings,
        capture_output=True,
        text=True,
        timeout=400,
    )
    log = (tmp_path / "job.log").read_text()
    assert "JobState=COMPLETED" in done.stdout, log
    assert "Each trial takes 1 CPU, 0 GPU, and 2 can run at a time." in log
    assert len({line.split()[0] for line in notes.read_text().splitlines()}) == 2
    results = sweeper.load("tiny", home=tmp_path / "sweeper-runs")
    assert list(results.table().state) == ["complete"] * 6
