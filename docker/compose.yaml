# A standing cluster with JupyterLab. docs/containers.md lists the variables.
#   export JUPYTER_TOKEN=$(openssl rand -hex 24) RLSPARK_USER=$(id -u):$(id -g)
#   docker compose --project-name rlspark --file docker/compose.yaml up --detach --build
# Compose 1.29, which Debian 12 ships, refuses a project name in the file.

x-service: &service
  image: ${RLSPARK_IMAGE:-localhost/rlspark}
  pull_policy: never
  user: ${RLSPARK_USER:-1000:1000}
  cap_drop: [ALL]
  security_opt: [no-new-privileges]
  restart: unless-stopped

services:
  master:
    <<: *service
    build:
      context: ..
      dockerfile: docker/Dockerfile
      args: [BASE, PACKAGES]
    hostname: master
    command: [master]
    ports: ["127.0.0.1:${SPARK_UI_PORT:-8080}:8080"]

  kafka:
    <<: *service
    command: [kafka]
    depends_on: [master]

  worker:
    <<: *service
    command: [worker, --cores, "${RLSPARK_CORES:-1}"]
    depends_on: [master]
    deploy:
      replicas: ${RLSPARK_NODES:-2}
    volumes:
      - {type: bind, source: "${RLSPARK_CODE:-../notebooks}", target: /work, read_only: true}

  jupyter:
    <<: *service
    command: [driver, jupyter, lab, --ip=0.0.0.0, --port=8888, --no-browser, --allow-root]
    depends_on: [master, kafka]
    environment:
      JUPYTER_TOKEN: ${JUPYTER_TOKEN:?set it to a secret, such as the output of openssl rand -hex 24}
    ports: ["127.0.0.1:${JUPYTER_PORT:-8888}:8888"]
    volumes:
      - {type: bind, source: "${RLSPARK_CODE:-../notebooks}", target: /work}
