#!/usr/bin/env bash
# Runs a job on YARN in cluster mode, so that it outlives this shell. No node needs shardfm.
set -euo pipefail

if [[ $# -lt 2 ]]; then
  echo "Usage: [QUEUE=name] ${0##*/} ARCHIVE train|inctrain|predict|evaluate|submit -Dkey=value ..." >&2
  echo "ARCHIVE is the output of \`shardfm pack\`. HADOOP_CONF_DIR must be set." >&2
  exit 2
fi

# The driver needs the archive too, so it goes to spark-submit and not in shardfm.python.archive.
exec spark-submit --master yarn --deploy-mode cluster \
  --queue "${QUEUE:-default}" --name shardfm \
  --archives "$1#environment" \
  --conf spark.pyspark.python=./environment/bin/python \
  --conf spark.dynamicAllocation.enabled=false \
  --conf spark.driver.memoryOverhead=2g \
  "$(dirname "$0")/submit.py" "${@:2}"
