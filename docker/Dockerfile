# Two targets: `service` (the default) has no torch, and `trainer` has its CPU build.

FROM python:3.11-slim-bookworm AS base
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore
# numba caches compiled kernels beside the code by default, where this user cannot write.
ENV NEXTPICK_HOME=/data NUMBA_CACHE_DIR=/tmp/numba
# A new named volume takes its owner and mode from the folder that it is mounted on.
RUN useradd --uid 10001 --create-home nextpick && install -d -m 700 -o nextpick -g nextpick /data
WORKDIR /home/nextpick
COPY constraints.txt /opt/constraints.txt

FROM base AS wheel
RUN pip install -c /opt/constraints.txt hatchling
COPY . /source
RUN pip wheel --no-deps --no-build-isolation --wheel-dir /wheel /source

# sparse-dot-topn has no wheel for Linux on Arm, so there it is compiled, against libgomp.
FROM base AS compiled
RUN apt-get update && apt-get install -y --no-install-recommends g++ make
RUN pip wheel -c /opt/constraints.txt --no-deps --wheel-dir /compiled sparse-dot-topn

FROM base AS trainer
RUN apt-get update && apt-get install -y --no-install-recommends libgomp1 \
    && rm -rf /var/lib/apt/lists/*
RUN pip install -c /opt/constraints.txt --no-deps \
    --index-url https://download.pytorch.org/whl/cpu torch
RUN --mount=from=wheel,source=/wheel,target=/wheel \
    --mount=from=compiled,source=/compiled,target=/compiled \
    pip install -c /opt/constraints.txt /compiled/*.whl "$(echo /wheel/*.whl)[train,database,s3,text]"
USER 10001
CMD ["nextpick", "--help"]

FROM base AS service
RUN --mount=from=wheel,source=/wheel,target=/wheel \
    pip install -c /opt/constraints.txt "$(echo /wheel/*.whl)[s3,text]"
ENV NEXTPICK_HOST=0.0.0.0 NEXTPICK_PORT=8000
EXPOSE 8000
USER 10001
CMD ["nextpick", "serve"]
