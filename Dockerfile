# One image for the MLflow server and every Ray node, so that their versions always agree.
FROM python:3.11-slim-bookworm

# KubeRay's probes call wget, and `training.compile` needs g++.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ wget \
    && rm -rf /var/lib/apt/lists/*

# The pinned libraries are gigabytes, so they get a layer that a change of code leaves alone.
COPY constraints.txt /opt/sweeper/
RUN pip install --no-cache-dir --constraint /opt/sweeper/constraints.txt \
    mlflow psycopg2-binary 'ray[default,tune]' torch torchvision
COPY . /opt/sweeper/
RUN pip install --no-cache-dir --constraint /opt/sweeper/constraints.txt '/opt/sweeper[postgres]'

# A new named volume takes its owner from the folder that it covers.
RUN useradd --uid 1000 --create-home --home-dir /srv/home sweeper \
    && install --directory --owner sweeper --group sweeper /srv/artifacts /srv/data /srv/workspace
USER 1000
WORKDIR /srv/home

ENV HOME=/srv/home
# GKE mounts the GPU driver here.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64
ENV MLFLOW_DISABLE_TELEMETRY=true
ENV RAY_USAGE_STATS_ENABLED=0
# Without this file, a Ray head requests the cloud metadata addresses as it starts.
RUN echo 'provider: {type: local}' > ray_bootstrap_config.yaml
