#!/usr/bin/env bash
# Runs a standalone Spark cluster on this host's loopback, from the installed pyspark, until Ctrl-C.
set -euo pipefail

workers=${1:-2} cores=${2:-2} port=${3:-7077}
if [[ $# -gt 3 || ! "$workers $cores $port" =~ ^[1-9][0-9]*\ [1-9][0-9]*\ [0-9]+$ ]]; then
  echo "Usage: ${0##*/} [WORKERS [CORES_EACH [PORT]]]    (by default 2 2 7077; port 0 takes a free one)" >&2
  exit 2
fi
if ! SPARK_HOME=$("${PYSPARK_PYTHON:-python3}" -c 'import pyspark; print(pyspark.__path__[0])' 2>/dev/null); then
  echo "${PYSPARK_PYTHON:-python3} has no pyspark: activate shardfm's environment, or set PYSPARK_PYTHON" >&2
  exit 1
fi
folder=$(mktemp -d)
export SPARK_HOME SPARK_LOCAL_IP=127.0.0.1 SPARK_LOCAL_DIRS=$folder
export SPARK_MASTER_OPTS="-Dspark.master.rest.enabled=false -Dspark.port.maxRetries=0"
unset SHARDFM_TOKEN # Only drivers and servers need it, and every job's executors would inherit it.
pids=()
trap 'kill "${pids[@]}" 2>/dev/null || true; wait; rm -rf "$folder"' EXIT

start() { # NAME CLASS ARGUMENT...
  : >"$folder/$1.log"
  "$SPARK_HOME/bin/spark-class" "${@:2}" --host "$SPARK_LOCAL_IP" --webui-port 0 >>"$folder/$1.log" 2>&1 &
  pids+=($!)
}

await() { # NAME PID PATTERN: prints what matches in the log, once it is there.
  until grep -m1 -Eo "$3" "$folder/$1.log"; do
    if ! kill -0 "$2" 2>/dev/null; then
      echo "Spark's $1 did not start:" >&2
      grep -Ev '^\s+at | INFO ' "$folder/$1.log" | tail -n 3 >&2
      exit 1
    fi
    sleep 0.2
  done
}

start master org.apache.spark.deploy.master.Master --port "$port"
master=$(await master "${pids[0]}" 'spark://[0-9.:]+')
for number in $(seq "$workers"); do
  start "worker-$number" org.apache.spark.deploy.worker.Worker "$master" \
    --cores "$cores" --work-dir "$folder/work-$number"
done
for number in $(seq "$workers"); do
  await "worker-$number" "${pids[number]}" 'Successfully registered' >/dev/null
done
echo "Submit with -Dspark.master=$master for $((workers * cores)) slots. Logs are in $folder"
wait -n
