# `make test-image` builds this and runs the chart's containers from it.
ARG BASE=python:3.11-slim

FROM ${BASE} AS base
ENV PATH=/opt/provisor/bin:$PATH \
    NUMBA_CACHE_DIR=/opt/provisor/kernels \
    PYTHONUNBUFFERED=1

FROM base AS build
WORKDIR /build
RUN python -m venv /opt/provisor
COPY requirements/runtime.txt .
RUN pip install --no-cache-dir --only-binary :all: --require-hashes --requirement runtime.txt \
    && find /opt/provisor/lib/python3*/site-packages/numba /opt/provisor/lib/python3*/site-packages/numpy \
        -type d -name tests -prune -exec rm -r {} +
COPY pyproject.toml README.md ./
COPY examples examples
COPY operator operator
RUN pip install --no-cache-dir --no-deps .
RUN python -c "from provisor.solver import warm; warm()" && chmod -R a+rX /opt/provisor

FROM base
COPY --from=build /opt/provisor /opt/provisor
USER 65532:65532
EXPOSE 8080 9443
ENTRYPOINT ["provisor"]
CMD ["--help"]
