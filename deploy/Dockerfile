# One image for drivers, schedulers and workers, because a worker whose code differs is refused.
# From the top of the repository: docker build --file deploy/Dockerfile --tag regsweep:0.2.0 .
FROM python:3.15-slim

WORKDIR /source
COPY . .
RUN pip install --no-cache-dir --constraint requirements.txt ".[s3]" \
    && useradd --create-home --uid 1000 regsweep \
    && install --directory --owner regsweep --mode 700 /cache /keys

# Kernels are compiled for the host CPU on first use, into /cache. With a volume mounted there, that
# happens once per CPU type.
ENV XDG_CACHE_HOME=/cache \
    DO_NOT_TRACK=1 \
    PREFECT_SERVER_ANALYTICS_ENABLED=false

USER 1000
WORKDIR /home/regsweep
CMD ["regsweep", "--help"]
