#!/usr/bin/env bash
# Spark on Kubernetes starts a pod with the argument `driver` or `executor`, and leaves the rest to
# the image. Anything else is run as a command.
set -euo pipefail

case ${1-} in
driver)
  exec "$SPARK_HOME/bin/spark-submit" --deploy-mode client \
    --conf "spark.driver.bindAddress=$SPARK_DRIVER_BIND_ADDRESS" "${@:2}"
  ;;
executor)
  options=()
  for ((number = 0; ; number++)); do
    variable=SPARK_JAVA_OPT_$number
    [[ -v $variable ]] || break
    options+=("${!variable}")
  done
  classes="${SPARK_CONF_DIR:+$SPARK_CONF_DIR:}${SPARK_CLASSPATH:+$SPARK_CLASSPATH:}$SPARK_HOME/jars/*"
  exec java "${options[@]}" "-Xmx$SPARK_EXECUTOR_MEMORY" -cp "$classes" \
    org.apache.spark.scheduler.cluster.k8s.KubernetesExecutorBackend \
    --app-id "$SPARK_APPLICATION_ID" --driver-url "$SPARK_DRIVER_URL" \
    --executor-id "$SPARK_EXECUTOR_ID" --resourceProfileId "$SPARK_RESOURCE_PROFILE_ID" \
    --podName "$SPARK_EXECUTOR_POD_NAME" --hostname "$SPARK_EXECUTOR_POD_IP" \
    --cores "$SPARK_EXECUTOR_CORES"
  ;;
*)
  exec "$@"
  ;;
esac
