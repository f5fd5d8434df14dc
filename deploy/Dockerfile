# One image for drivers, executors, servers and standalone Spark. From the repository's root:
#   docker build -f deploy/Dockerfile -t shardfm:0.1.0 .
FROM python:3.15-slim-trixie

RUN apt-get update \
    && apt-get install --yes --no-install-recommends default-jre-headless procps tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 185 spark \
    && install --directory --owner spark --group spark /shared

RUN --mount=target=/source,readwrite \
    pip install --no-cache-dir --constraint /source/constraints.txt '/source[frames]'
COPY deploy/entrypoint.sh deploy/submit.py /opt/shardfm/

ENV SPARK_HOME=/usr/local/lib/python3.15/site-packages/pyspark
USER 185
WORKDIR /home/spark
ENTRYPOINT ["tini", "--", "/opt/shardfm/entrypoint.sh"]
CMD ["shardfm", "--help"]
