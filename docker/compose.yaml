# RDMA WRITEs between two unprivileged containers. From the repository's root:
#
#   export FARSIDE_KEY=$(openssl rand -hex 16)
#   docker compose -f docker/compose.yaml up

name: farside

x-farside: &farside
  build:
    context: ..
    dockerfile: docker/Dockerfile
  cap_drop: [ALL]
  environment:
    FARSIDE_ADDR: eth0
    FARSIDE_KEY: ${FARSIDE_KEY:?set FARSIDE_KEY to a secret for the containers to share}

services:
  server:
    <<: *farside
    command: farside run -- ib_write_bw -F
    healthcheck:
      # Listening on port 18515 (0x4853). A probe that connected would be taken for the client.
      test: [CMD, grep, -qE, ":4853 0+:0000 0A", /proc/net/tcp, /proc/net/tcp6]
      interval: 1s
      retries: 30

  client:
    <<: *farside
    command: farside run -- ib_write_bw -F server
    depends_on:
      server:
        condition: service_healthy
