import os
import random
import signal
import time

import pytest

from tests.faults.rig import EPOCH_STEPS, EPOCHS, SLOTS, TRIALS
from tests.support import assert_mirrored_exactly, trial_runs, wait_until

pytestmark = pytest.mark.cluster


def test_a_driver_killed_again_and_again_loses_an_epoch_at_most(rig):
    rng, kills = random.Random(4), 3
    starting = rig.start()
    wait_until(rig.journal.exists, "the sweep begins")
    time.sleep(rng.uniform(1, 6))
    starting.kill()
    rig.await_no_processes()
    for _ in range(kills):
        driver = rig.start()
        rig.await_steps(driver, rng.randint(10, 35))
        time.sleep(rng.uniform(0, 0.2))
        driver.kill()
        rig.await_no_processes()
    rig.finish()
    redone = rig.steps - TRIALS * EPOCHS * EPOCH_STEPS
    assert 0 <= redone <= kills * SLOTS * EPOCH_STEPS
    rig.assert_as_if_undisturbed()


def test_ctrl_c_and_sigterm_stop_it_tidily(rig):
    # A terminal signals the whole process group; a service manager, the driver alone.
    for send, number in ((os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM)):
        driver = rig.start()
        rig.await_steps(driver, 30)
        send(driver.pid, number)
        assert driver.wait(timeout=10) == 1
        assert "To resume" in rig.log
        assert rig.log.endswith("sweeper run spec.yaml\n")
        states = [run.data.tags["state"] for run in trial_runs(rig.uri, "tiny")[0]]
        assert "interrupted" in states
        assert set(states) <= {"interrupted", "complete"}
        assert_mirrored_exactly(rig.uri, "tiny", len(rig.recorded_states()))
        rig.await_no_processes()
    rig.finish()
    rig.assert_as_if_undisturbed()


def test_a_second_start_is_refused_and_the_first_goes_on(rig):
    first = rig.start()
    rig.await_steps(first, 1)
    first.send_signal(signal.SIGSTOP)  # so that it can't finish first
    status, said = rig.command()
    assert status == 2
    assert f"already running in the workspace {rig.home} (process {first.pid}" in said
    first.send_signal(signal.SIGCONT)
    status, said = rig.command("run", "spec.yaml", "--home", "elsewhere")
    assert status == 2
    assert "belongs to another sweep" in said
    assert first.wait(600) == 0, rig.log
    assert rig.steps == TRIALS * EPOCHS * EPOCH_STEPS
    rig.assert_as_if_undisturbed()


def test_a_full_disk_stops_it_with_nothing_finished_lost(rig):
    driver = rig.start()
    rig.await_steps(driver, 50)
    (kept := rig.folder / "kept").hardlink_to(rig.journal)
    (full := rig.folder / "full").symlink_to("/dev/full")
    full.replace(rig.journal)
    assert driver.wait(600) == 1
    assert "No space left on device. Finished trials are safe." in rig.log
    assert "Traceback" not in rig.log
    kept.replace(rig.journal)
    with rig.journal.open("ab") as journal:
        journal.write(b'\n0badc0de {"trial":{"arm":"a","num')
    assert list(rig.recorded_states().values()).count("complete") >= 1
    rig.finish()
    assert "torn or damaged record" in rig.log
    assert rig.steps <= (TRIALS * EPOCHS + 2 * SLOTS) * EPOCH_STEPS
    rig.assert_as_if_undisturbed()
