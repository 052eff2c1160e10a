# A study re-run every night: Prefect on PostgreSQL, a Dask scheduler and workers over TLS, and an object store.
# No password has a default. Write them once, and start:
#
#   for name in POSTGRES PREFECT STORE; do echo "${name}_PASSWORD=$(openssl rand -hex 24)"; done > .env
#   docker compose up --build --detach
#
# Prefect's UI is then at http://127.0.0.1:4200 (regsweep:PREFECT_PASSWORD), and the results are in
# s3://results/study at http://127.0.0.1:9000 (key regsweep, secret STORE_PASSWORD).
name: regsweep

x-regsweep: &regsweep
  image: regsweep:0.2.0
  pull_policy: never
  init: true
  restart: unless-stopped

x-tls: &tls
  DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION: "True"
  DASK_DISTRIBUTED__COMM__TLS__CA_FILE: /keys/cert.pem
  DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT: /keys/cert.pem
  DASK_DISTRIBUTED__COMM__TLS__CLIENT__KEY: /keys/key.pem
  DASK_DISTRIBUTED__COMM__TLS__SCHEDULER__CERT: /keys/cert.pem
  DASK_DISTRIBUTED__COMM__TLS__SCHEDULER__KEY: /keys/key.pem
  DASK_DISTRIBUTED__COMM__TLS__WORKER__CERT: /keys/cert.pem
  DASK_DISTRIBUTED__COMM__TLS__WORKER__KEY: /keys/key.pem

services:
  postgres:
    image: postgres:15-bookworm
    restart: unless-stopped
    environment:
      POSTGRES_USER: prefect
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?write it in .env}
    volumes: [postgres:/var/lib/postgresql/data]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, prefect]
      interval: 2s
      retries: 30

  prefect:
    <<: *regsweep
    command: prefect server start --host 0.0.0.0 --port 4200
    environment:
      PREFECT_SERVER_DATABASE_CONNECTION_URL: postgresql+asyncpg://prefect:${POSTGRES_PASSWORD:?}@postgres:5432/prefect
      PREFECT_SERVER_API_AUTH_STRING: regsweep:${PREFECT_PASSWORD:?write it in .env}
      PREFECT_SERVER_CORS_ALLOWED_ORIGINS: http://127.0.0.1:4200
      PREFECT_SERVER_UI_API_URL: /api
      PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT: "false"
      PREFECT_SERVER_UI_STATIC_DIRECTORY: /cache/prefect-ui
    ports: ["127.0.0.1:4200:4200"]
    depends_on:
      keys: { condition: service_completed_successfully }
      postgres: { condition: service_healthy }
    healthcheck:
      test: [CMD, python, -c, "import httpx; httpx.get('http://127.0.0.1:4200/api/health').raise_for_status()"]
      interval: 5s
      retries: 30

  store:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    # Only the S3 port requires credentials, so the other services stay on the container's loopback.
    # The bucket is created by the first write.
    entrypoint: [weed]
    command:
      - server
      - -dir=/objects
      - -ip=127.0.0.1
      - -master.port=9333
      - -master.port.grpc=9334
      - -master.telemetry=false
      - -master.volumeSizeLimitMB=1024
      - -volume.port=9335
      - -volume.port.grpc=9336
      - -volume.max=0
      - -filer.port=9337
      - -filer.port.grpc=9338
      - -s3
      - -s3.ip.bind=0.0.0.0
      - -s3.port=9000
      - -s3.port.grpc=9339
      - -s3.port.iceberg=0
    environment:
      AWS_ACCESS_KEY_ID: regsweep
      AWS_SECRET_ACCESS_KEY: ${STORE_PASSWORD:?write it in .env}
    ports: ["127.0.0.1:9000:9000"]
    volumes: [objects:/objects]

  # Builds the image, and generates the certificate that Dask requires of every client.
  keys:
    <<: *regsweep
    build: { context: .., dockerfile: deploy/Dockerfile }
    pull_policy: build
    restart: "no"
    command:
      - sh
      - -c
      - >-
        test -f /keys/cert.pem ||
        openssl req -x509 -newkey rsa:3072 -nodes -days 3650 -subj /CN=regsweep
        -keyout /keys/key.pem -out /keys/cert.pem
    volumes: [keys:/keys]

  scheduler:
    <<: *regsweep
    command: dask scheduler --protocol tls --host 0.0.0.0 --port 8786 --no-dashboard --dashboard-address 127.0.0.1:0
    environment: *tls
    volumes: [keys:/keys:ro]
    depends_on:
      keys: { condition: service_completed_successfully }

  worker:
    <<: *regsweep
    command: dask worker tls://scheduler:8786 --nthreads 2 --no-dashboard --dashboard-address 127.0.0.1:0
    environment: *tls
    volumes: [keys:/keys:ro, cache:/cache]
    deploy: { replicas: 2 }
    depends_on: [scheduler]

  schedule:
    <<: *regsweep
    command:
      - regsweep
      - schedule
      - /study/study.toml
      - --out=s3://results/study
      - --cron=${CRON:-0 3 * * *}
      - --cluster=tls://scheduler:8786
    environment:
      <<: *tls
      PREFECT_API_URL: http://prefect:4200/api
      PREFECT_API_AUTH_STRING: regsweep:${PREFECT_PASSWORD:?}
      AWS_ENDPOINT_URL: http://store:9000
      AWS_ACCESS_KEY_ID: regsweep
      AWS_SECRET_ACCESS_KEY: ${STORE_PASSWORD:?}
    volumes: [./study:/study:ro, keys:/keys:ro, cache:/cache]
    depends_on:
      prefect: { condition: service_healthy }
      scheduler: { condition: service_started }
      store: { condition: service_started }

volumes:
  cache:
  keys:
  objects:
  postgres:
