# Prometheus rules for a job named jmapd. docs/monitoring.md describes the metrics.
groups:
  - name: jmapd
    rules:
      - alert: JmapdDown
        expr: up{job="jmapd"} == 0
        for: 2m
      - alert: JmapdStoreAway
        expr: jmapd_store_up == 0
        for: 2m
      - alert: JmapdDiskLow
        expr: jmapd_disk_free_bytes < jmapd_disk_reserve_bytes + 2e9
        for: 5m
      - alert: JmapdCertificateExpires
        expr: jmapd_certificate_expiry_timestamp_seconds - time() < 14 * 86400
      - alert: JmapdTasksWait
        expr: jmapd_task_wait_seconds > 900
      - alert: JmapdTasksFailed
        expr: jmapd_tasks{state="failed"} > 0
      - alert: JmapdLogsErrors
        expr: increase(jmapd_log_lines_total{level="error"}[10m]) > 0
