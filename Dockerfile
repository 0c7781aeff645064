# Any Debian or Ubuntu image whose python3 is 3.14, with its venv module and headers.
ARG BASE=docker.io/library/python:3.14.8-slim-trixie
FROM ${BASE}

# Triton builds a small C launcher for each GPU kernel.
RUN apt-get update && apt-get install -y --no-install-recommends gcc g++ libc6-dev \
    && rm -rf /var/lib/apt/lists/*

# A base may have a user 1000 already.
RUN useradd --create-home --non-unique --uid 1000 voxelsight \
    && install -d -o voxelsight -m 700 /data /objects /weights \
    && python3 -m venv /opt/voxelsight
ENV PATH=/opt/voxelsight/bin:$PATH

# The largest layer before our own code, so that a change to that does not download it again.
# TORCH_INDEX is the address of another build of PyTorch, for an older card or driver.
ARG TORCH_INDEX=
COPY deploy/constraints.txt /tmp/constraints.txt
RUN pip install --no-cache-dir --constraint /tmp/constraints.txt \
    ${TORCH_INDEX:+--extra-index-url "$TORCH_INDEX"} torch torchvision
COPY . /src
RUN pip install --no-cache-dir --constraint /tmp/constraints.txt /src

USER voxelsight
WORKDIR /home/voxelsight
ENV VOXELSIGHT_HOME=/data VOXELSIGHT_WEIGHTS=/weights
ENTRYPOINT ["voxelsight"]
CMD ["serve", "--host", "0.0.0.0"]
