# Standalone Spark, two parameter servers, and the demo as a job on them. No port is published.
#   export SHARDFM_TOKEN=$(openssl rand -hex 32)
#   docker compose -f deploy/compose.yaml up --build --exit-code-from job
name: shardfm

x-node: &node
  image: shardfm:0.1.0
  pull_policy: never
  volumes:
    - shared:/shared

x-token: &token
  SHARDFM_TOKEN: ${SHARDFM_TOKEN:?set SHARDFM_TOKEN to a long secret}

x-server: &server
  <<: *node
  command: shardfm server --host 0.0.0.0 --port 7100 --metrics-port 9100 --root /shared
  environment: *token
  restart: on-failure

services:
  master:
    <<: *node
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    command: spark-class org.apache.spark.deploy.master.Master --host master --port 7077
    environment:
      SPARK_MASTER_OPTS: -Dspark.master.rest.enabled=false

  worker:
    <<: *node
    command: >-
      spark-class org.apache.spark.deploy.worker.Worker spark://master:7077
      --cores 2 --work-dir /home/spark/work
    deploy:
      replicas: 2
    depends_on: [master]

  server-0: *server
  server-1: *server

  job:
    <<: *node
    command: >-
      shardfm demo /shared/demo
      -Dspark.master=spark://master:7077
      -Dspark.driver.host=job
      -Dangel.workergroup.number=4
      -Dshardfm.ps.addresses=server-0:7100,server-1:7100
    environment: *token
    depends_on: [worker, server-0, server-1]

volumes:
  shared:
