# See docs/deployment.md. Passwords come from .env and have no default.

x-environment: &environment
  # The password goes separately, so that it needs no URL escaping.
  SEARCH_STORAGE: postgresql://search@postgres/search
  PGPASSWORD: ${POSTGRES_PASSWORD:?copy .env.example to .env and set it there}
  # In the volume, or each new container would download its backbone again.
  HF_HOME: /cache/huggingface
  TORCH_HOME: /cache/torch

x-search: &search
  build:
    context: .
    args:
      USER_ID: ${USER_ID:-1000}
  init: true
  environment: *environment
  volumes:
    - ${DATA_DIR:-./data}:/data:ro
    - cache:/cache
  depends_on:
    postgres:
      condition: service_healthy

x-all-gpus: &all-gpus
  resources:
    reservations:
      devices:
        - driver: nvidia
          count: all
          capabilities: [gpu]

x-worker: &worker
  <<: *search
  restart: unless-stopped
  stop_grace_period: 60s # to hand its trials back, with their checkpoints
  # A worker that finds its device at fault exits with 1. Restarted again and again, it would fail
  # the whole queue, so its container then waits to be restarted by hand.
  entrypoint:
    - sh
    - -c
    - |
      trap 'kill $$!; wait $$!; exit' TERM INT
      search "$$@" &
      wait $$!
      code=$$?
      [ $$code = 1 ] || exit $$code
      echo "This worker has stopped. Mend the cause, then restart its container." >&2
      sleep infinity &
      wait $$!
    - sh

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: search
      POSTGRES_DB: search
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?copy .env.example to .env and set it there}
    ports:
      - "${BIND_ADDRESS:-127.0.0.1}:5432:5432"
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, because the first start's temporary server already answers on the socket.
      test: ["CMD", "pg_isready", "--host=127.0.0.1", "--username=search"]
      interval: 5s
      timeout: 5s
      retries: 12

  dashboard:
    <<: *search
    restart: unless-stopped
    command: ["dashboard", "--host", "0.0.0.0"]
    environment:
      <<: *environment
      SEARCH_DASHBOARD_PASSWORD: ${DASHBOARD_PASSWORD:?copy .env.example to .env and set it there}
    ports:
      - "${BIND_ADDRESS:-127.0.0.1}:8080:8080"

  # Every replica sees all of the host's GPUs and trains one trial on each.
  worker:
    <<: *worker
    profiles: ["gpu"]
    command: ["worker", "--device", "cuda"]
    deploy: *all-gpus

  worker-cpu:
    <<: *worker
    profiles: ["cpu"]
    command: ["worker", "--device", "cpu", "--slots", "1"]

  # For one-off commands: docker compose run --rm search status
  search: &one-off
    <<: *search
    profiles: ["cli"]
    stop_grace_period: 60s
    working_dir: /out # on the host, so that reports and models outlast the container
    volumes:
      - ${DATA_DIR:-./data}:/data:ro
      - cache:/cache
      - ${OUT_DIR:-.}:/out

  # For those that train or predict on the GPUs: docker compose run --rm search-gpu fit /data/photos
  search-gpu:
    <<: *one-off
    deploy: *all-gpus

volumes:
  postgres:
  cache:
