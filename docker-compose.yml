# Needs POSTGRES_PASSWORD and REDIS_PASSWORD in .env; see docs/deployment.md.
name: voxelsight

x-voxelsight: &voxelsight
  image: voxelsight:0.1.0
  pull_policy: never # `migrate` builds it
  init: true
  environment:
    VOXELSIGHT_DATABASE_URL: postgresql://voxelsight:${POSTGRES_PASSWORD:?set it in .env}@postgres:5432/voxelsight
    VOXELSIGHT_BROKER_URL: redis://:${REDIS_PASSWORD:?set it in .env}@redis:6379
    VOXELSIGHT_STORAGE_URL: file:///objects
    VOXELSIGHT_ALLOWED_HOSTS: localhost,127.0.0.1,${VOXELSIGHT_HOST:-localhost}
    VOXELSIGHT_PRESET: ${VOXELSIGHT_PRESET:-}

x-service: &service
  <<: *voxelsight
  restart: unless-stopped
  stop_grace_period: 60s # time to save a checkpoint
  depends_on:
    migrate: { condition: service_completed_successfully }
    redis: { condition: service_healthy }

x-worker: &worker
  <<: *service
  volumes: [objects:/objects, weights:/weights]
  healthcheck:
    test: [CMD, python, -m, voxelsight_worker.health]
    interval: 30s
    start_period: 5m # for the proof of its device

services:
  migrate:
    <<: *voxelsight
    build:
      context: .
      args: [BASE, TORCH_INDEX] # from .env, if they are there
    pull_policy: build
    command: [migrate]
    depends_on:
      postgres: { condition: service_healthy }

  api:
    <<: *service
    command: [serve, --host=0.0.0.0, --port=8000, --workers=0]
    ports: ["${VOXELSIGHT_BIND:-127.0.0.1}:8000:8000"]
    volumes: [home:/data, objects:/objects]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/healthz')"]
      interval: 10s

  worker-short:
    <<: *worker
    command: [worker, --queue=short]

  worker-cpu:
    <<: *worker
    profiles: [cpu]
    command: [worker, --queue=long]

  worker-gpu:
    <<: *worker
    profiles: [gpu]
    command: [worker, --queue=long]
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, count: 1, capabilities: [gpu] }]

  postgres:
    image: postgres:15.14-bookworm
    restart: unless-stopped
    environment:
      POSTGRES_USER: voxelsight
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes: [postgres:/var/lib/postgresql/data]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=voxelsight]
      interval: 5s

  redis:
    image: redis:7.2.10-bookworm
    restart: unless-stopped
    command: [redis-server, --appendonly, "yes", --requirepass, "${REDIS_PASSWORD:?set it in .env}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?set it in .env}
    volumes: [redis:/data]
    healthcheck:
      test: [CMD-SHELL, "redis-cli ping | grep PONG"]
      interval: 5s

volumes:
  home:
  objects:
  weights:
  postgres:
  redis:
