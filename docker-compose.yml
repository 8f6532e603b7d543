# Sweeper as a service on one machine; docs/cluster.md goes from here to a query.
name: sweeper

x-image: &image
  build: .
  init: true
  restart: unless-stopped

x-ray-environment: &ray-environment
  RAY_AUTH_MODE: token
  RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?copy .env.example to .env and set it there}
  # Ray would take 30% of the host's memory, which must fit in shm_size.
  RAY_DEFAULT_OBJECT_STORE_MAX_MEMORY_BYTES: "4000000000"

x-patience: &patience
  interval: 10s
  timeout: 10s
  retries: 6
  start_period: 2m

x-worker: &worker
  <<: *image
  command:
    - ray
    - start
    - --block
    - --address=head:6379
    - --num-cpus=${WORKER_CPUS:-2}
    - --dashboard-agent-listen-port=52366
  environment: *ray-environment
  shm_size: 4gb
  depends_on:
    head: {condition: service_healthy}
  healthcheck:
    <<: *patience
    test: [CMD, wget, -qO-, "http://127.0.0.1:52366/api/local_raylet_healthz"]

services:
  postgres:
    image: postgres:15-bookworm
    user: postgres
    restart: unless-stopped
    command: [postgres]
    environment:
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?copy .env.example to .env and set it there}
    networks: [database]
    volumes: [database:/var/lib/postgresql/data]
    healthcheck:
      <<: *patience
      test: [CMD, pg_isready, --host=127.0.0.1]

  mlflow:
    <<: *image
    # A later MLflow refuses its database until that is upgraded.
    command:
      - sh
      - -c
      - >-
        mlflow db upgrade postgresql+psycopg2://postgres@postgres:5432/postgres &&
        exec mlflow server --app-name=sweeper --host=0.0.0.0 --port=5000 --workers=1
        --backend-store-uri=postgresql+psycopg2://postgres@postgres:5432/postgres
        --artifacts-destination=/srv/artifacts '--allowed-hosts=mlflow:5000,localhost:*,127.0.0.1:*'
    environment:
      # Kept out of the URI, which shows in process lists and error messages.
      PGPASSWORD: ${POSTGRES_PASSWORD:?copy .env.example to .env and set it there}
      # Its job runners serve no sweep, and take gigabytes.
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"
    networks: [database, default]
    ports: ["127.0.0.1:${MLFLOW_PORT:-5000}:5000"]
    volumes: [artifacts:/srv/artifacts]
    depends_on:
      postgres: {condition: service_healthy}
    healthcheck:
      <<: *patience
      test: [CMD, wget, -qO-, "http://127.0.0.1:5000/health"]

  head:
    <<: *image
    # MLflow knows a workspace by its host and path, so the name outlasts the container.
    hostname: head
    # The head runs each sweep's driver, which trials must not starve.
    command: [ray, start, --block, --head, --port=6379, --num-cpus=0, --dashboard-host=0.0.0.0]
    environment:
      <<: *ray-environment
      MLFLOW_TRACKING_URI: http://mlflow:5000
      SWEEPER_HOME: /srv/workspace
      SWEEPER_DATA: /srv/data
    ports: ["127.0.0.1:${RAY_PORT:-8265}:8265"]
    volumes: [workspace:/srv/workspace, data:/srv/data]
    shm_size: 4gb
    healthcheck:
      <<: *patience
      test: [CMD, wget, -qO-, "http://127.0.0.1:8265/api/gcs_healthz"]

  worker:
    <<: *worker
    deploy:
      replicas: ${WORKERS:-2}

  gpu-worker:
    <<: *worker
    profiles: [gpu]
    # It has every GPU, so it offers every core, or most of the cards would get no trial.
    command: [ray, start, --block, "--address=head:6379", --dashboard-agent-listen-port=52366]
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu]}]

networks:
  database: {internal: true}

volumes:
  artifacts:
  data:
  database:
  workspace:
