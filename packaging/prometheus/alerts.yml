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
