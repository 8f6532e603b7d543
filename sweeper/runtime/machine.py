"""What this process may really use of the machine that it runs on."""

import os

import psutil


def allowed_cores() -> int:
    """Within what `taskset` or Slurm gave it."""
    process = psutil.Process()
    # macOS has no affinity.
    cores = len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else os.cpu_count() or 1
    return min(cores, int(os.environ.get("SLURM_CPUS_PER_TASK", cores)))
