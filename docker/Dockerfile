# From the project's root:
#   docker build -f docker/Dockerfile -t gepgpu .                                 (CPU)
#   docker build -f docker/Dockerfile -t gepgpu --build-arg EXTRA=[cuda13] .      (or [cuda12])
# The extras bring CUDA's libraries as wheels, so the host needs only a driver.
FROM python:3.12-slim
ARG EXTRA=""
COPY pyproject.toml README.md LICENSE /source/
COPY gepgpu /source/gepgpu
COPY cpu_fallback /source/cpu_fallback
RUN pip install --no-cache-dir "/source${EXTRA}" && useradd --create-home gepgpu
# Caches go where any user can write, so that `docker run --user` works.
ENV NUMBA_CACHE_DIR=/tmp/numba CUPY_CACHE_DIR=/tmp/cupy MPLCONFIGDIR=/tmp/matplotlib
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER gepgpu
WORKDIR /data
ENTRYPOINT ["gepgpu"]
