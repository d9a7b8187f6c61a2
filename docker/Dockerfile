# One image for the Spark master, the workers, the Kafka broker, the driver and Kubernetes' pods. From the repository's root:
#   docker build -f docker/Dockerfile -t localhost/rlspark .

# Any Debian or Ubuntu whose python3 is 3.11 or later. PyBullet has a wheel for 3.11, and needs a compiler elsewhere.
ARG BASE=debian:bookworm-slim

FROM ${BASE} AS system
# The JRE's installer needs the manual's folder, which slim images leave out.
RUN mkdir -p /usr/share/man/man1 \
    && apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        ca-certificates default-jre-headless libegl1 libgl1 libgl1-mesa-dri libnss-wrapper procps python3 python3-venv tini \
    && apt-get clean \
    && rm -rf /var/lib/apt/lists/*

# A stage of its own, so that only a change to the requirements installs them again.
FROM system AS requirements
COPY setup.cfg /
RUN python3 -c "import configparser; c = configparser.ConfigParser(); c.read('/setup.cfg'); \
print(c['options']['install_requires'])" > /requirements.txt

FROM system
ENV PATH=/opt/rlspark/venv/bin:$PATH
COPY --from=requirements /requirements.txt /opt/rlspark/
# More for pip to install, such as "onnx s3fs", or "pyspark==3.5.*" to match a cluster.
ARG PACKAGES=""
RUN python3 -m venv /opt/rlspark/venv \
    && set -f \
    && pip install --no-cache-dir -r /opt/rlspark/requirements.txt jupyterlab 'setuptools>=70.1' $PACKAGES \
    && ln -s "$(find_spark_home.py)" /opt/rlspark/spark

COPY README.md pyproject.toml setup.cfg /opt/rlspark/source/
COPY rlspark /opt/rlspark/source/rlspark
RUN --mount=type=cache,id=rlspark-kafka,target=/var/cache/kafka \
    pip install --no-cache-dir --no-deps --no-build-isolation /opt/rlspark/source \
    && rm -r /opt/rlspark/source \
    && jars=$(XDG_CACHE_HOME=/var/cache/kafka python -c \
        "from rlspark.runtime.pipeline.kafka.jars import broker_classpath; print(broker_classpath())") \
    && install -D --mode 644 --target-directory /opt/rlspark/kafka/libs $jars \
    && useradd --create-home --home-dir /opt/rlspark/home --non-unique --uid 1000 rlspark \
    && install -d --mode 1777 /opt/rlspark/home /work

COPY --chmod=755 docker/conf /opt/rlspark/conf
COPY --chmod=755 docker/entrypoint /opt/rlspark/entrypoint
COPY --chmod=755 docker/decommission /opt/decom.sh
COPY --chmod=755 scripts/submit_train.py /opt/rlspark/
ENV HOME=/opt/rlspark/home \
    KAFKA_HOME=/opt/rlspark/kafka \
    LANG=C.UTF-8 \
    PYSPARK_PYTHON=/opt/rlspark/venv/bin/python \
    PYTHONUNBUFFERED=1 \
    SPARK_CONF_DIR=/opt/rlspark/conf \
    SPARK_HOME=/opt/rlspark/spark
USER 1000
WORKDIR /work
ENTRYPOINT ["tini", "--", "/opt/rlspark/entrypoint"]
CMD ["rlspark", "--help"]
