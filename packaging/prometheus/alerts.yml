groups:
  - name: gcprobe
    rules:
      # The wait lets a finding about a service's start-up be withdrawn first.
      - alert: GcprobeFinding
        expr: gcprobe_finding_active == 1
        for: 10s
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.kind }} on {{ $labels.instance }}, in {{ $labels.function }}"
          description: "http://{{ $labels.instance }}/ has the evidence, and what to try."

      # For a storm that is over before the rule above can fire. It needs --incidents.
      - alert: GcprobeIncident
        expr: increase(gcprobe_incidents_total{outcome="recorded"}[15m]) > 0
        labels:
          severity: info
        annotations:
          summary: "gcprobe on {{ $labels.instance }} has recorded an incident"

      - alert: GcprobeDown
        expr: up{job="gcprobe"} == 0
        for: 5m
        labels:
          severity: info
        annotations:
          summary: "gcprobe on {{ $labels.instance }} does not answer"

      - alert: GcprobeSeesNoProcess
        expr: gcprobe_target_processes == 0
        for: 10m
        labels:
          severity: info
        annotations:
          summary: "gcprobe on {{ $labels.instance }} has no process to watch"

      - alert: GcprobeOverBudget
        expr: >
          rate(gcprobe_overhead_seconds_total[10m])
            / clamp_min(rate(gcprobe_target_cpu_seconds_total[10m]), 1)
            > gcprobe_budget_ratio
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Probes on {{ $labels.instance }} cost more than their budget"

      - alert: GcprobeIncidentNotRecorded
        expr: increase(gcprobe_incidents_total{outcome="failed"}[1h]) > 0
        labels:
          severity: info
        annotations:
          summary: "gcprobe on {{ $labels.instance }} could not record an incident; its log says why"
