# `docker compose up` trains the demo, serves it at http://127.0.0.1:8000, and keeps it trained.
# docs/docker.md says how to use your own data.

name: nextpick

x-unprivileged: &unprivileged
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-store: &store redis://redis:6379/0

services:
  redis:
    <<: *unprivileged
    image: redis:7.4-alpine
    user: redis
    # Its port is not published, so only the other services reach it.
    command: redis-server --bind 0.0.0.0 --port 6379 --dir /data --appendonly yes
    volumes:
      - events:/data
    healthcheck:
      # -e makes the check fail while Redis is still loading its data.
      test: [CMD, redis-cli, -e, -h, 127.0.0.1, -p, "6379", ping]
      interval: 5s
      timeout: 3s
      start_period: 60s
    restart: unless-stopped

  trainer: &trainer
    <<: *unprivileged
    build:
      context: .
      dockerfile: docker/Dockerfile
      target: trainer
    # A run that the gate refuses exits with 3. The services that wait for it may start all the
    # same, if the live version gives a list.
    entrypoint:
      - sh
      - -c
      - |
        trap 'kill $$!; wait $$!; exit 143' TERM INT
        "$$@" &
        wait $$!
        status=$$?
        [ $$status -eq 3 ] || exit $$status
        nextpick recommend --user anyone >/dev/null
      - trainer
    command: nextpick demo --no-serve
    environment:
      NEXTPICK_STORE: *store
      NEXTPICK_MINUTES: ${NEXTPICK_MINUTES:-}
      NEXTPICK_STEPS: ${NEXTPICK_STEPS:-}
    volumes:
      - models:/data
    depends_on:
      redis:
        condition: service_healthy
    restart: "no"

  # Adds the live events to what the live version learned from, and the service picks that up.
  retrainer:
    <<: *trainer
    entrypoint: []
    command: nextpick train --every ${NEXTPICK_EVERY:-6h}
    depends_on:
      redis:
        condition: service_healthy
      trainer:
        condition: service_completed_successfully
    restart: unless-stopped

  service:
    <<: *unprivileged
    build:
      context: .
      dockerfile: docker/Dockerfile
      target: service
    command: nextpick serve
    environment:
      NEXTPICK_STORE: *store
      NEXTPICK_WORKERS: ${NEXTPICK_WORKERS:-}
      # The port is published on loopback only. Set keys before you publish it further.
      NEXTPICK_ALLOW_NO_KEYS: "true"
      # Other containers call it `service`. With a key, and no list of your own, any name will do.
      NEXTPICK_ALLOWED_HOSTS: "service,${NEXTPICK_ALLOWED_HOSTS:-\
        ${NEXTPICK_KEYS__ADMIN:+*,}${NEXTPICK_KEYS__RECOMMEND:+*,}${NEXTPICK_KEYS__EVENTS:+*,}}"
      NEXTPICK_KEYS__ADMIN: ${NEXTPICK_KEYS__ADMIN:-}
      NEXTPICK_KEYS__RECOMMEND: ${NEXTPICK_KEYS__RECOMMEND:-}
      NEXTPICK_KEYS__EVENTS: ${NEXTPICK_KEYS__EVENTS:-}
    ports:
      - 127.0.0.1:${NEXTPICK_PORT:-8000}:8000
    volumes:
      - models:/data
    depends_on:
      redis:
        condition: service_healthy
      trainer:
        condition: service_completed_successfully
    healthcheck:
      # The image has no curl, and http.client ignores any proxy that Docker sets.
      test:
        - CMD
        - python
        - -c
        - |
          import http.client, sys
          connection = http.client.HTTPConnection("127.0.0.1", 8000, timeout=3)
          connection.request("GET", "/readyz")
          sys.exit(connection.getresponse().status != 200)
      interval: 5s
      timeout: 5s
      start_period: 120s
    # The service gives open requests 10 seconds to finish.
    stop_grace_period: 15s
    restart: unless-stopped

volumes:
  events:
  models:
