# Alerting rules for workers that are scraped as the job "wattline". The thresholds are chosen, not fitted.
groups:
  - name: wattline
    rules:
      - alert: WattlineNoWorker
        expr: absent(up{job="wattline"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No worker is running, so no alert is raised and no charging request is renewed.

      - alert: WattlineWorkerDown
        expr: up{job="wattline"} == 0 and on () count(up{job="wattline"} == 1) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is down, and the other workers have its partitions."

      # A partition with no bus talking writes a checkpoint every 30 times worker.checkpoint_every_s, or 10 minutes.
      - alert: WattlinePartitionStuck
        expr: wattline_checkpoint_age_seconds > 900
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Partition {{ $labels.partition }} writes no checkpoint. Check the broker, and the worker's /health.

      # A backlog that is shrinking needs nobody.
      - alert: WattlineFallingBehind
        expr: wattline_lag_messages > 10000 and deriv(wattline_lag_messages[5m]) >= 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Partition {{ $labels.partition }} is not catching up. Start another worker.

      - alert: WattlineRejectingRecords
        expr: sum(rate(wattline_records_total{outcome="rejected"}[10m])) / sum(rate(wattline_records_total[10m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 5% of records are rejected. The rejected topic says why.

      # The series begins with the first loss, which `increase` alone would miss.
      - alert: WattlineTelemetryExpired
        expr: |
          increase(wattline_rejected_total{reason="expired"}[1h]) > 0
          or (wattline_rejected_total{reason="expired"} unless wattline_rejected_total{reason="expired"} offset 1h)
        labels: {severity: critical}
        annotations:
          summary: Telemetry expired before it was read. Raise the topic's retention.

      - alert: WattlineRecoveringOften
        expr: increase(wattline_recoveries_total[15m]) > 10
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps restarting partitions after Kafka errors. See its log."
