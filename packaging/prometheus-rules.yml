# Example alerting rules. They expect a scrape job that is named "agentwatch".
groups:
  - name: agentwatch
    rules:
      - alert: AgentwatchDown
        expr: up{job="agentwatch"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is not guarding: its daemon does not answer"
      - alert: AgentwatchNotScraped
        expr: absent(up{job="agentwatch"})
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: No host is scraped, so none of these rules can fire
      - alert: AgentwatchUnhealthy
        expr: agentwatch_problems > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is not guarding all that it should ({{ $labels.kind }}): run `agentwatch health` there"
      - alert: AgentwatchCannotRefuse
        expr: agentwatch_can_refuse == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has no BPF layer that refuses: run `agentwatch doctor` there"
      - alert: AgentwatchOnlyAuditing
        expr: agentwatch_auditing_sessions > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has sessions that refuse nothing"
      - alert: AgentwatchGap
        expr: increase(agentwatch_alerts_total{rule=~"not-guarded|events-lost"}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has raised {{ $labels.rule }}: run `agentwatch alerts` there"
