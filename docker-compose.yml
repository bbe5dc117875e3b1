# See docs/deployment.md. Passwords come from .env and have no default.

x-environment: &environment
  # The password goes separately, so that it needs no URL escaping.
  SEARCH_STORAGE: postgresql://search@postgres/search
  PGPASSWORD: ${POSTGRES_PASSWORD:?copy .env.example to .env and set it there}

x-search: &search
  build: .
  init: true
  environment: *environment
  volumes:
    - ${DATA_DIR:-./data}:/data:ro
    - cache:/cache
  depends_on:
    postgres:
      condition: service_healthy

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
    <<: *search
    profiles: ["gpu"]
    restart: on-failure:1 # a worker that stops itself must not go on to fail the queue
    command: ["worker", "--device", "cuda"]
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu]

  worker-cpu:
    <<: *search
    profiles: ["cpu"]
    restart: on-failure:1 # a worker that stops itself must not go on to fail the queue
    command: ["worker", "--device", "cpu", "--slots", "1"]

  # For one-off commands: docker compose run --rm search status
  search:
    <<: *search
    profiles: ["cli"]

volumes:
  postgres:
  cache:
