groups:
  - name: deltafin
    rules:
      - alert: DeltafinDown
        expr: up{job="deltafin"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: '{{ $labels.instance }} does not answer.'

      - alert: DeltafinStalled
        expr: deltafin_running_requests > 0 and increase(deltafin_layer_seconds_count[10m]) == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: 'Requests are running, but no layer has finished for 10 minutes.'

      - alert: DeltafinEngineFailing
        expr: deltafin_engine_failing == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: 'No request can succeed. /healthz names the cause.'

      - alert: DeltafinRequestsFailing
        expr: increase(deltafin_requests_total{outcome="failed"}[10m]) > 0
        labels: { severity: critical }
        annotations:
          summary: 'Requests failed in the engine. The server’s stderr names the cause.'

      - alert: DeltafinDriveOutOfService
        expr: deltafin_drive_healthy == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: '{{ $labels.drive }} is given no reads.'

      - alert: DeltafinDriveErrors
        expr: increase(deltafin_drive_errors_total[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: 'Reads of {{ $labels.drive }} failed, timed out or missed their checksum.'

      - alert: DeltafinDriveHoldsUpBarrier
        expr: |
          deltafin_drive_at_fault == 1 and deltafin_drive_healthy == 1
          and ignoring (drive) rate(deltafin_layer_seconds_count[5m]) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: '{{ $labels.drive }} is slow for its ceiling, or carries more than its share. The live page says which.'

      - alert: DeltafinSpineBound
        expr: |
          deltafin_bottleneck{cause=~"spine|link"} == 1
          and ignoring (cause) rate(deltafin_layer_seconds_count[5m]) > 0
        for: 15m
        labels: { severity: info }
        annotations:
          summary: 'Moving weights that do not fit in memory sets the pace ({{ $labels.cause }}).'

      - alert: DeltafinSlowGpuLink
        expr: |
          deltafin_device_at_fault == 1
          and ignoring (device) rate(deltafin_layer_seconds_count[5m]) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: 'The link to {{ $labels.device }} is slower than the others. Check the PCIe lanes of its slot.'

      - alert: DeltafinQueueFull
        expr: increase(deltafin_requests_total{outcome="busy"}[10m]) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: 'Requests keep getting 429. Raise --parallel or --queue.'
