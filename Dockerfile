FROM python:3.12.11-slim-bookworm

RUN useradd --create-home --uid 1000 voxelsight \
    && install -d -o voxelsight -m 700 /data /objects /weights

# The largest layer first, so that a change to our own code does not download it again.
COPY deploy/constraints.txt /tmp/constraints.txt
RUN pip install --no-cache-dir --constraint /tmp/constraints.txt torch torchvision
COPY . /src
RUN pip install --no-cache-dir --constraint /tmp/constraints.txt /src

# Triton builds a small C launcher for each GPU kernel.
RUN apt-get update && apt-get install -y --no-install-recommends gcc g++ libc6-dev \
    && rm -rf /var/lib/apt/lists/*

USER voxelsight
ENV VOXELSIGHT_HOME=/data VOXELSIGHT_WEIGHTS=/weights
ENTRYPOINT ["voxelsight"]
CMD ["serve", "--host", "0.0.0.0"]
