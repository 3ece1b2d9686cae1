# The services of `wattline demo --live`: docker compose up --build. `docker compose down -v` starts its day afresh.
# Servers listen on every interface of their container, and are published on this machine's loopback alone.
name: wattline

x-wattline: &wattline
  build: .
  volumes: [data:/data]
  environment: &environment
    WATTLINE_KAFKA__BROKER: broker:19092
    WATTLINE_FLEET__TIMEZONE: Asia/Shanghai
    WATTLINE_WORKER__HTTP_HOST: 0.0.0.0
    WATTLINE_WORKER__HTTP_PORT: "9464"

x-after-setup: &after-setup
  broker: {condition: service_healthy}
  setup: {condition: service_completed_successfully}

services:
  broker:
    image: apache/kafka:4.1.1
    ports: ["127.0.0.1:9092:9092"]
    volumes: [kafka:/var/lib/kafka/data]
    restart: unless-stopped
    environment:
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_LISTENERS: HOST://:9092,INSIDE://:19092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,INSIDE://broker:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,INSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: "0"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: "1"
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "localhost:19092", --list]
      interval: 10s
      timeout: 20s
      retries: 12

  setup:
    <<: *wattline
    command: [demo, --live, --part, setup, --out, demo]

  worker:
    <<: *wattline
    command: [worker, --model, demo/model, --config, demo/wattline.toml]
    ports: ["127.0.0.1:9464:9464"]
    depends_on: *after-setup
    restart: unless-stopped
    stop_grace_period: 20s
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:9464/health')"]
      start_period: 60s

  fleet:
    <<: *wattline
    command: [demo, --live, --part, fleet, --out, demo]
    depends_on: *after-setup

  schedule:
    <<: *wattline
    command: [schedule, --out, schedule, --config, demo/wattline.toml]
    depends_on: *after-setup
    restart: unless-stopped

  page:
    <<: *wattline
    command: [serve, --host, 0.0.0.0, --history, history, --config, demo/wattline.toml]
    ports: ["127.0.0.1:8049:8049"]
    depends_on: *after-setup
    restart: unless-stopped  # Also until the archive has made the history.

  archive:
    <<: *wattline
    command: [archive, history, --every, "20", --config, demo/wattline.toml]
    depends_on: *after-setup
    restart: unless-stopped

  # With: NOTIFY_URL=mailtos://... docker compose --profile notify up
  notify:
    <<: *wattline
    profiles: [notify]
    command: [notify, --state, notify.json]
    environment:
      <<: *environment
      WATTLINE_NOTIFY__ROUTES__ALL__URL: ${NOTIFY_URL:-}
    restart: unless-stopped

volumes:
  data:
  kafka:
