# From the repository's root:
#   docker build -f cluster/Dockerfile --target cpu -t fraudray:cpu .
#   docker build -f cluster/Dockerfile --target cuda -t fraudray:cuda .
# The nodes of a cluster need the same Python, Ray, time zones and user id, so one image is built on the other.
FROM python:3.11-slim-bookworm AS cpu
# LightGBM needs OpenMP, Arrow needs the system's time zones, and KubeRay's probes need wget.
RUN apt-get update && apt-get install -y --no-install-recommends libgomp1 tzdata wget && rm -rf /var/lib/apt/lists/*

# Without `bert`, the image is far smaller. To train gan-bert, add `ctgan`, if its licence suits you.
ARG EXTRAS=cluster,delta,iceberg,bert,sampling
# The usual torch is built for CUDA 13, which needs a T4 or newer. For a V100, give PyTorch's index for CUDA 12.6.
ARG TORCH_INDEX=
COPY . /opt/fraudray
# XGBoost brings the NCCL of CUDA 12, which fraudray never uses, to the same path as that of CUDA 13. Keep torch's.
RUN export PIP_NO_CACHE_DIR=1 PIP_CONSTRAINT=/opt/fraudray/constraints.txt \
    && if [ -n "$TORCH_INDEX" ]; then pip install --index-url "$TORCH_INDEX" torch; fi \
    && pip install "/opt/fraudray[$EXTRAS]" \
    && if ! pip show nvidia-nccl-cu12 | grep -q '^Required-by:.*torch'; then \
        pip uninstall --yes nvidia-nccl-cu12 \
        && pip freeze | grep '^nvidia-nccl-cu13==' | xargs -r pip install --force-reinstall --no-deps; \
    fi

# The owner of what jobs write on a shared disk.
ARG USER_ID=1000
# Without this file in its home, Ray's dashboard asks the cloud metadata services.
RUN useradd --create-home --uid "$USER_ID" ray && echo '{}' > /home/ray/ray_bootstrap_config.yaml
ENV HOME=/home/ray RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9
# A number, since Kubernetes cannot check `runAsNonRoot` against a name.
USER $USER_ID
WORKDIR /home/ray

# torch brings CUDA's libraries. The node mounts the driver, which some clusters put under /usr/local/nvidia.
FROM cpu AS cuda
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    PATH=$PATH:/usr/local/nvidia/bin \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib:/usr/local/nvidia/lib64
