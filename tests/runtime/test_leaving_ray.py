"""The driver outlives its connection to Ray."""

import subprocess
import sys

import pytest

_FREEING_MEANWHILE = """
import threading, time, ray
from sweeper.runtime.ray.session import ray_session
from sweeper.spec.sweep import Resources

def free(references):
    while references:
        references.pop()
        time.sleep(0.0002)

for _ in range(2):
    with ray_session(None, [], Resources(), demand=0):
        references = [ray.put(number) for number in range(5000)]
        freeing = threading.Thread(target=free, args=[references])
        freeing.start()
    freeing.join()
    print("left")
"""


@pytest.mark.cluster
def test_another_thread_may_free_rays_objects_while_ray_shuts_down(tmp_path):
    """As the mirror's does, when the garbage collector finds what Tune left behind."""
    command = [sys.executable, "-c", _FREEING_MEANWHILE]
    ended = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert (ended.returncode, ended.stdout, ended.stderr) == (0, "left\nleft\n", "")
