"""The driver outlives its connection to Ray, and a start that fails."""

import os
import re
import subprocess
import sys

import pytest

from tests.support import processes_marked

_FREEING_MEANWHILE = """
import threading, time, ray
from sweeper.runtime.ray.session import ray_session
from sweeper.spec.resolve import resolve

sweep = resolve({"name": "a", "arms": {"a": {"model": "cnn"}}})

def free(references):
    while references:
        references.pop()
        time.sleep(0.0002)

for _ in range(2):
    with ray_session(None, [], sweep, demand=0):
        references = [ray.put(number) for number in range(5000)]
        freeing = threading.Thread(target=free, args=[references])
        freeing.start()
    freeing.join()
    print("left")
"""
_STARTING_LATE = """
import os, ray, sweeper
from sweeper.runtime.ray.session import ray_session
from sweeper.spec.resolve import resolve

sweep = resolve({"name": "a", "arms": {"a": {"model": "cnn"}}})

init, seconds = ray.init, iter(["0", "0", "0", "0", "120"])

def hurried(**options):
    os.environ["RAY_gcs_server_port_wait_time_s"] = next(seconds)
    init(**options)

ray.init = hurried
for _ in range(2):
    try:
        with ray_session(None, [], sweep, demand=0):
            print(ray.get(ray.put("started")))
    except sweeper.SweeperError as error:
        print(error)
"""


@pytest.mark.cluster
def test_a_start_that_times_out_is_tried_again_and_then_explained(tmp_path):
    mark = {"SWEEPER_TEST_MARK": str(tmp_path)}
    command = [sys.executable, "-c", _STARTING_LATE]
    said = subprocess.check_output(command, cwd=tmp_path, env=os.environ | mark, text=True)
    assert re.fullmatch(r"(?s)Ray timed out 3 times.*less busy.*\nstarted\n", said)
    assert not processes_marked(str(tmp_path))


@pytest.mark.cluster
def test_another_thread_may_free_rays_objects_while_ray_shuts_down(tmp_path):
    """As the mirror's does, when the garbage collector finds what Tune left behind."""
    command = [sys.executable, "-c", _FREEING_MEANWHILE]
    ended = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert (ended.returncode, ended.stdout, ended.stderr) == (0, "left\nleft\n", "")
