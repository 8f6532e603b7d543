# Machines that you reach by SSH, as a cluster for `sweeper submit`. Fill in the addresses, the
# user and the key; then, from the root of this repository:
#   ray up jobs/ray-cluster.yaml          installs this checkout and your Ray token on each machine
#   ray dashboard jobs/ray-cluster.yaml   forwards the dashboard to http://127.0.0.1:8265
cluster_name: sweeper

provider:
  type: local
  head_ip: 192.0.2.10
  worker_ips: [192.0.2.11, 192.0.2.12]

auth:
  ssh_user: ubuntu
  # The head is given this key, to start the workers with. Make one for this cluster alone.
  ssh_private_key: ~/.ssh/sweeper-cluster

# Only what the package is built from, so that no secret or result leaves this machine.
file_mounts:
  ~/sweeper-source/LICENSE: LICENSE
  ~/sweeper-source/README.md: README.md
  ~/sweeper-source/constraints.txt: constraints.txt
  ~/sweeper-source/pyproject.toml: pyproject.toml
  ~/sweeper-source/sweeper: sweeper

setup_commands:
  - python3 -m venv ~/sweeper-env
  - ~/sweeper-env/bin/pip install --constraint ~/sweeper-source/constraints.txt ~/sweeper-source
  # The launcher's own commands find `ray` this way, and jobs find `python`.
  - grep -q sweeper-env ~/.bashrc || echo '. ~/sweeper-env/bin/activate' >> ~/.bashrc

# Ray's own commands, but with the first autoscaler. The second, which `ray up` asks for, keeps no
# record of a head that is listed by its address, and so never starts the workers.
head_start_ray_commands:
  - ray stop
  - >-
    ulimit -c unlimited; RAY_enable_autoscaler_v2=0
    ray start --head --port=6379 --autoscaling-config=~/ray_bootstrap_config.yaml
