# For `promtool test rules`. Each endpoint is named after what happens to it; only those listed as firing may fire.
rule_files: [../../monitoring/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: availability
    interval: 1m
    input_series:
      - {series: 'up{inferstack_name="down"}', values: 1+0x4 0+0x90}
      - {series: 'up{inferstack_name="half", pod="a"}', values: 0+0x95}
      - {series: 'up{inferstack_name="half", pod="b"}', values: 1+0x95}
      - {series: 'up{inferstack_name="rotated"}', values: 1+0x26 0+0x2 1+0x65}
      - {series: 'up{job="not-ours"}', values: 0+0x95}
      - {series: 'up{inferstack_name="gone", inferstack_scales_to_zero="false"}', values: 1+0x4 stale}
      - {series: 'up{inferstack_name="asleep", inferstack_scales_to_zero="true"}', values: 1+0x4 stale}
      - {series: 'up{inferstack_name="replaced", pod="a"}', values: 1+0x4 stale}
      - {series: 'up{inferstack_name="replaced", pod="b"}', values: _x6 1+0x90}
      - {series: 'inferstack_ready{inferstack_name="stuck"}', values: 0+0x95}
      - {series: 'inferstack_ready{inferstack_name="loading"}', values: _x15 0+0x15 1+0x60}
    promql_expr_test:
      - expr: &firing count by (alertname, inferstack_name) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="InferstackDown", inferstack_name="down"}', value: 1}
          - {labels: '{alertname="InferstackGone", inferstack_name="gone"}', value: 1}
          - {labels: '{alertname="InferstackNotReady", inferstack_name="stuck"}', value: 1}
      - {expr: 'ALERTS{alertname="InferstackGone"}', eval_time: 70m, exp_samples: []}

  - name: load
    interval: 1m
    input_series:
      - {series: 'inferstack_requests_total{inferstack_name="failing", route="chat", status="200"}', values: 0+9x30}
      - {series: 'inferstack_requests_total{inferstack_name="failing", route="chat", status="502"}', values: 0+1x30}
      - {series: 'inferstack_requests_total{inferstack_name="failing", route="metrics", status="200"}', values: 0+99x30}
      - {series: 'inferstack_requests_total{inferstack_name="fine", route="chat", status="200"}', values: 0+99x30}
      - {series: 'inferstack_requests_total{inferstack_name="fine", route="chat", status="502"}', values: 0+1x30}
      - {series: 'inferstack_requests_total{inferstack_name="fine", route="chat", status="400"}', values: 0+50x30}
      - {series: 'inferstack_requests_total{inferstack_name="idle", route="chat", status="502"}', values: 7+0x30}
      - {series: 'inferstack_engine_restarts{inferstack_name="dying"}', values: 0+0x9 1+0x4 2+0x4 3+0x10}
      - {series: 'inferstack_engine_restarts{inferstack_name="fine"}', values: 8+0x9 9+0x20}
      - {series: 'inferstack_queued_requests{inferstack_name="crowded"}', values: 4+0x30}
      - {series: 'inferstack_queued_requests{inferstack_name="fine"}', values: 0+0x24 9+0x5}
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="InferstackErrors", inferstack_name="failing"}', value: 1}
          - {labels: '{alertname="InferstackEngineRestarts", inferstack_name="dying"}', value: 1}
          - {labels: '{alertname="InferstackQueueing", inferstack_name="crowded"}', value: 1}
    alert_rule_test:
      - alertname: InferstackErrors
        eval_time: 30m
        exp_alerts:
          - exp_labels: {inferstack_name: failing, severity: critical}
            exp_annotations: {summary: failing fails 10% of its requests., description: "`inferstack logs` tells why."}
