# Scrapes `gcprobe serve`. On other hosts, start that with --listen :9743.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: gcprobe
    static_configs:
      - targets: ["127.0.0.1:9743"]
