# Prometheus's rules for inferstack endpoints. A target counts as one if it has the label `inferstack_name`.
groups:
  - name: inferstack
    rules:
      - alert: InferstackDown
        expr: max by (namespace, inferstack_name) (up{inferstack_name!=""}) == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "No replica of {{ $labels.inferstack_name }} answers Prometheus."
          description: "Run `inferstack status`. If it is healthy, Prometheus has an old key or cannot reach the pods."

      - alert: InferstackNotReady
        expr: max by (namespace, inferstack_name) (inferstack_ready) == 0
        # A first start downloads the weights.
        for: 20m
        labels: {severity: critical}
        annotations:
          summary: "No engine of {{ $labels.inferstack_name }} can answer."
          description: "`inferstack logs` tells why."

      - alert: InferstackGone
        expr: |
          group by (namespace, inferstack_name) (
            max_over_time(up{inferstack_name!="", inferstack_scales_to_zero!="true"}[1h])
          )
          unless on (namespace, inferstack_name) up
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.inferstack_name }} has no pod any more."
          description: "Unless it was paused or destroyed, run `inferstack status`. This alert ends after an hour."

      - alert: InferstackErrors
        expr: |
          sum by (namespace, inferstack_name) (rate(inferstack_requests_total{route!~"metrics|none", status=~"5.."}[10m]))
            / sum by (namespace, inferstack_name) (rate(inferstack_requests_total{route!~"metrics|none"}[10m]))
            > 0.05
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.inferstack_name }} fails {{ $value | humanizePercentage }} of its requests."
          description: "`inferstack logs` tells why."

      - alert: InferstackEngineRestarts
        expr: sum by (namespace, inferstack_name) (increase(inferstack_engine_restarts[30m])) > 2.5
        labels: {severity: warning}
        annotations:
          summary: "The engine of {{ $labels.inferstack_name }} keeps dying."
          description: "If `inferstack logs` says that it was killed, lower context or concurrency, or add memory."

      - alert: InferstackQueueing
        expr: sum by (namespace, inferstack_name) (inferstack_queued_requests) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Requests to {{ $labels.inferstack_name }} have been waiting for a slot for 15 minutes."
          description: "Raise concurrency or maxReplicas, or choose faster hardware."
