# MySQL, Temporal and an S3 server for development, on loopback only:
#   docker compose -f temporal-dev.yml up --wait
# The native launcher (dev/stack.ts) takes its ports and credentials from this file too.
name: rangesnap

services:
  mysql:
    image: mysql:8.4.2
    command: --character-set-server=utf8mb4 --innodb-buffer-pool-size=${MYSQL_BUFFER_POOL:-256M}
    environment:
      MYSQL_ROOT_PASSWORD: rangesnap
    ports:
      - 127.0.0.1:${MYSQL_PORT:-13306}:3306
    healthcheck:
      test: [CMD-SHELL, 'mysql --host=127.0.0.1 --user=root --password="$$MYSQL_ROOT_PASSWORD" --execute="SELECT 1"']
      interval: 2s
      retries: 60

  temporal:
    image: temporalio/temporal:1.7.0
    command: server start-dev --ip 0.0.0.0
    ports:
      - 127.0.0.1:${TEMPORAL_PORT:-17233}:7233
      - 127.0.0.1:${TEMPORAL_UI_PORT:-18233}:8233
    healthcheck:
      test: [CMD, temporal, operator, cluster, health]
      interval: 2s
      retries: 60

  s3:
    image: chrislusf/seaweedfs:4.18
    command: server -dir=/data -s3 -master.peers=none -master.volumeSizeLimitMB=1024 -volume.max=0
    environment:
      AWS_ACCESS_KEY_ID: rangesnap
      AWS_SECRET_ACCESS_KEY: rangesnap-secret
    ports:
      - 127.0.0.1:${S3_PORT:-18333}:8333
    healthcheck:
      test: [CMD, wget, --quiet, --output-document=/dev/null, 'http://127.0.0.1:8333/healthz']
      interval: 2s
      retries: 60
