# From the repository's root: docker build -f deploy/Dockerfile -t blendcast:0.2.0 .
FROM python:3.15.1-slim-trixie AS base
# Kernels for a generic CPU, so that they also load on machines other than the builder.
ENV PATH=/opt/blendcast/venv/bin:$PATH \
    NUMBA_CPU_NAME=generic

FROM base AS build
WORKDIR /opt/source
COPY README.md constraints.txt pyproject.toml deploy/compile_kernels.py ./
COPY service service
COPY --chmod=755 deploy/entrypoint.sh /opt/blendcast/
RUN python -m venv /opt/blendcast/venv
RUN /opt/blendcast/venv/bin/pip install --no-cache-dir --only-binary :all: --constraint constraints.txt .
RUN NUMBA_CACHE_DIR=/opt/blendcast/kernels python compile_kernels.py

FROM base
COPY --from=build /opt/blendcast /opt/blendcast
ENV NUMBA_CACHE_DIR=/tmp/kernels \
    BLENDCAST_METRICS_HOST=0.0.0.0 \
    BLENDCAST_METRICS_PORT=9464
USER 10001:10001
EXPOSE 9464
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s \
    CMD ["python", "-c", "import http.client, os; c = http.client.HTTPConnection('127.0.0.1', int(os.environ['BLENDCAST_METRICS_PORT'])); c.request('GET', '/healthz'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["/opt/blendcast/entrypoint.sh"]
CMD ["serve"]
