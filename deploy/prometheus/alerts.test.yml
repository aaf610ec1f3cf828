# `promtool test rules alerts.test.yml`: all is well for two hours, and then nothing is.
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - series: up{job="nextpick"}
        values: 1x120 0x120
      - series: nextpick_requests_total{status="200"}
        values: 0+600x241
      - series: nextpick_requests_total{status="503"}
        values: 0+1x120 150+30x120
      - series: nextpick_store_errors_total
        values: 1x120 2+1x120
      - series: nextpick_store_recoveries_total
        values: 0x200 1x40
      - series: nextpick_batch_failures_total
        values: 0x120 1+1x120
      - series: nextpick_answers_total
        values: 0+600x241
      - series: nextpick_degraded_answers_total
        values: 0+1x120 180+60x120
      - series: nextpick_request_seconds_bucket{route="/recommend", le="0.25"}
        values: 0+600x120 72500+500x120
      - series: nextpick_request_seconds_bucket{route="/recommend", le="1.0"}
        values: 0+600x241
      - series: nextpick_request_seconds_bucket{route="/recommend", le="+Inf"}
        values: 0+600x241
      - series: nextpick_store_missing_replicas
        values: 0x120 1x120
      - series: nextpick_model_refused
        values: 0x120 1x120
      - series: nextpick_model_age_seconds
        values: 165000+60x241
      - series: nextpick_events_total{outcome="accepted"}
        values: 0+10x120 1200x120
    promql_expr_test:
      - expr: count(ALERTS)
        eval_time: 2h
        exp_samples: []
      - expr: count(ALERTS{alertstate="firing"})
        eval_time: 4h
        exp_samples: [{labels: "{}", value: 11}]

  # A replica starts after ten minutes, and has restored the store before its first scrape.
  - interval: 1m
    input_series:
      - series: nextpick_store_recoveries_total
        values: _x10 1x120
    promql_expr_test:
      - expr: count(ALERTS{alertname="NextpickStoreLostData"})
        eval_time: 15m
        exp_samples: [{labels: "{}", value: 1}]
      - expr: count(ALERTS)
        eval_time: 2h
        exp_samples: []
