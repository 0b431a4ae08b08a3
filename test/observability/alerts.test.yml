# For `promtool test rules`. One server has stalled with many faults, one is slow, one is down, and one is well.
rule_files:
  - ../../observability/prometheus/alerts.yml

tests:
  - interval: 1m
    input_series:
      - { series: 'up{job="deltafin", instance="down"}', values: '0x40' }
      - { series: 'deltafin_running_requests{instance="ill"}', values: '1x40' }
      - { series: 'deltafin_layer_seconds_count{instance="ill"}', values: '9x40' }
      - { series: 'deltafin_requests_total{instance="ill", outcome="failed"}', values: '0+1x40' }
      - { series: 'deltafin_requests_total{instance="ill", outcome="busy"}', values: '0+1x40' }
      - { series: 'deltafin_drive_healthy{instance="ill", drive="a"}', values: '1x40' }
      - { series: 'deltafin_drive_healthy{instance="ill", drive="b"}', values: '0x40' }
      - { series: 'deltafin_drive_errors_total{instance="ill", drive="b"}', values: '0+1x40' }
      - { series: 'up{job="deltafin", instance="well"}', values: '1x40' }
      - { series: 'deltafin_running_requests{instance="well"}', values: '1x40' }
      - { series: 'deltafin_layer_seconds_count{instance="well"}', values: '0+90x40' }
      - { series: 'deltafin_drive_healthy{instance="well", drive="only"}', values: '1x40' }
      - { series: 'deltafin_drive_at_fault{instance="well", drive="only"}', values: '0x40' }
      - { series: 'deltafin_bottleneck{instance="well", cause="drives"}', values: '1x40' }
      - { series: 'deltafin_engine_failing{instance="well"}', values: '0x40' }
      - { series: 'deltafin_engine_failing{instance="ill"}', values: '1x40' }
      - { series: 'deltafin_drive_at_fault{instance="ill", drive="a"}', values: '1x40' }
      - { series: 'deltafin_bottleneck{instance="ill", cause="spine"}', values: '1x40' }
      - { series: 'deltafin_layer_seconds_count{instance="slow"}', values: '0+90x40' }
      - { series: 'deltafin_drive_healthy{instance="slow", drive="a"}', values: '1x40' }
      - { series: 'deltafin_drive_at_fault{instance="slow", drive="a"}', values: '1x40' }
      - { series: 'deltafin_bottleneck{instance="slow", cause="spine"}', values: '1x40' }
      - { series: 'deltafin_device_at_fault{instance="slow", device="cuda:1"}', values: '1x40' }
      - { series: 'deltafin_device_at_fault{instance="well", device="cuda:0"}', values: '0x40' }
    promql_expr_test:
      - expr: count by (alertname, instance, drive) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - { value: 1, labels: '{alertname="DeltafinDown", instance="down"}' }
          - { value: 1, labels: '{alertname="DeltafinStalled", instance="ill"}' }
          - { value: 1, labels: '{alertname="DeltafinRequestsFailing", instance="ill"}' }
          - { value: 1, labels: '{alertname="DeltafinQueueFull", instance="ill"}' }
          - { value: 1, labels: '{alertname="DeltafinDriveOutOfService", instance="ill", drive="b"}' }
          - { value: 1, labels: '{alertname="DeltafinDriveErrors", instance="ill", drive="b"}' }
          - { value: 1, labels: '{alertname="DeltafinEngineFailing", instance="ill"}' }
          - { value: 1, labels: '{alertname="DeltafinDriveHoldsUpBarrier", instance="slow", drive="a"}' }
          - { value: 1, labels: '{alertname="DeltafinSpineBound", instance="slow"}' }
          - { value: 1, labels: '{alertname="DeltafinSlowGpuLink", instance="slow"}' }
