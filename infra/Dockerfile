# Two images, built from the repository's root: --target launcher and --target worker.
# They share their first stage, so what the launcher pickles, the worker can load.

# The one place that sets these versions.
ARG PYTHON_VERSION=3.11
ARG BEAM_VERSION=2.79.0
# The last torch whose default wheel is built for CUDA 12. Later ones need driver 580, and
# Dataflow promises no version of its driver.
ARG TORCH_VERSION=2.10.0
# Only the launcher's binary is taken from this image.
ARG FLEX_TAG=latest

FROM apache/beam_python${PYTHON_VERSION}_sdk:${BEAM_VERSION} AS beam

FROM gcr.io/dataflow-templates-base/python3-template-launcher-base:${FLEX_TAG} AS flex

FROM python:${PYTHON_VERSION}-slim-bookworm AS requirements
ARG BEAM_VERSION
ARG TORCH_VERSION
WORKDIR /src
COPY pyproject.toml ./
COPY infra/requirements.py infra/
RUN python infra/requirements.py launcher "apache-beam==${BEAM_VERSION}" > launcher.txt \
    && python infra/requirements.py worker "torch==${TORCH_VERSION}" > worker.txt

FROM requirements AS wheel
COPY README.md LICENSE ./
COPY dctshield dctshield
COPY transforms transforms
COPY pipeline pipeline
RUN pip wheel --no-cache-dir --no-deps --wheel-dir /wheel .

FROM python:${PYTHON_VERSION}-slim-bookworm AS base
COPY --from=requirements /src/launcher.txt /opt/dctshield/
RUN pip install --no-cache-dir -r /opt/dctshield/launcher.txt \
    && pip freeze > /opt/dctshield/frozen.txt
COPY --from=beam /opt/apache/beam /opt/apache/beam
# gcsfs keeps to the JSON API, which is what the tests exercise.
ENV RUN_PYTHON_SDK_IN_DEFAULT_ENVIRONMENT=1 \
    GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT=false
ENTRYPOINT ["/opt/apache/beam/boot"]

# No torch. Dataflow starts it as the template's launcher, and as the worker that checks for work.
FROM base AS launcher
COPY --from=flex /opt/google/dataflow/python_template_launcher /opt/google/dataflow/
COPY --from=wheel /wheel /opt/dctshield/
RUN pip install --no-cache-dir --no-deps /opt/dctshield/*.whl
COPY infra/launch_template.py /opt/dctshield/
ENV FLEX_TEMPLATE_PYTHON_PY_FILE=/opt/dctshield/launch_template.py

FROM base AS worker
# Triton builds a small C module for each kernel at run time. The base image has Python's headers.
# Debian drops superseded versions, so a pin would break the build.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends gcc libc6-dev \
    && rm -rf /var/lib/apt/lists/*
# torch brings Triton and the CUDA libraries. Dataflow mounts the driver at /usr/local/nvidia.
COPY --from=requirements /src/worker.txt /opt/dctshield/
RUN pip install --no-cache-dir -r /opt/dctshield/worker.txt -c /opt/dctshield/frozen.txt
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    TRITON_LIBCUDA_PATH=/usr/local/nvidia/lib64 \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    THP_MEM_ALLOC_ENABLE=1 \
    HF_HOME=/opt/dctshield/models
# Triton runs its kernels from the first folder. kernel_cache.py keeps copies for a restart: in the
# folder that a Beam runner keeps, or else in the second one, where a volume can be mounted.
RUN mkdir -m 1777 /var/cache/triton /var/cache/dctshield
ENV TRITON_CACHE_DIR=/var/cache/triton \
    TRITON_CACHE_MANAGER=triton.runtime.cache:RemoteCacheManager \
    TRITON_REMOTE_CACHE_BACKEND=dctshield_transforms.runtime.kernel_cache:KernelCache
COPY --from=wheel /wheel /opt/dctshield/
RUN pip install --no-cache-dir --no-deps /opt/dctshield/*.whl && pip check
# Further families for --against and hub names for --vae, separated by spaces.
ARG MORE_VAES=""
# A model in infra/models/OWNER/NAME stands in for the hub's.
COPY infra/models /opt/dctshield/local-models
ENV DCTSHIELD_MODELS=/opt/dctshield/local-models
COPY infra/prepare_worker.py /opt/dctshield/
# The token for gated models is a build secret, and stays in no layer.
RUN --mount=type=secret,id=hub_token \
    HF_TOKEN_PATH=/run/secrets/hub_token python /opt/dctshield/prepare_worker.py "${MORE_VAES}"
ENV HF_HUB_OFFLINE=1
# Once more, now as a worker will: with the hub out of reach.
RUN python /opt/dctshield/prepare_worker.py "${MORE_VAES}"
