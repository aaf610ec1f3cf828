# Example alerts, for a scrape job named nextpick. docs/operations.md says what to do about each.
groups:
  - name: nextpick
    rules:
      - alert: NextpickDown
        expr: up{job="nextpick"} == 0
        for: 2m
        labels: {severity: page}
        annotations: {summary: A replica does not answer.}

      - alert: NextpickFailing
        expr: >
          sum(rate(nextpick_requests_total{status=~"5.."}[5m]))
          / sum(rate(nextpick_requests_total[5m])) > 0.01
        for: 5m
        labels: {severity: page}
        annotations: {summary: "Over 1% of requests are shed, refused or failing."}

      - alert: NextpickStoreTrouble
        expr: sum(rate(nextpick_store_errors_total[2m])) > 0
        for: 5m
        labels: {severity: page}
        annotations: {summary: "The store keeps failing, so events are being refused."}

      # A replica that restores the store as it starts is first seen with a count above zero.
      - alert: NextpickStoreLostData
        expr: >
          increase(nextpick_store_recoveries_total[1h]) > 0
          or (nextpick_store_recoveries_total > 0 unless nextpick_store_recoveries_total offset 1h)
        labels: {severity: page}
        annotations: {summary: "The store had lost data. Edits and erasures were restored, and live events were not."}

      - alert: NextpickStoreReplicaMissing
        expr: max(nextpick_store_missing_replicas) > 0
        for: 30s
        labels: {severity: page}
        annotations: {summary: "A Redis primary has lost its replica, so its failure would lose acknowledged writes."}

      - alert: NextpickBatchesFailing
        expr: sum(rate(nextpick_batch_failures_total[5m])) > 0
        for: 10m
        labels: {severity: ticket}
        annotations: {summary: "Batches keep failing, so requests are answered one at a time."}

      - alert: NextpickDegraded
        expr: >
          sum(rate(nextpick_degraded_answers_total[5m]))
          / sum(rate(nextpick_answers_total[5m])) > 0.05
        for: 10m
        labels: {severity: ticket}
        annotations: {summary: Over 5% of lists lack live events or a path.}

      - alert: NextpickSlow
        expr: >
          histogram_quantile(0.99,
            sum by (le) (rate(nextpick_request_seconds_bucket{route="/recommend"}[5m]))) > 0.25
        for: 10m
        labels: {severity: ticket}
        annotations: {summary: One list in a hundred takes over 250 ms.}

      - alert: NextpickModelRefused
        expr: max(nextpick_model_refused) == 1
        for: 2m
        labels: {severity: ticket}
        annotations: {summary: A worker cannot load the live version.}

      - alert: NextpickModelOld
        expr: max(nextpick_model_age_seconds) > 2 * 86400
        labels: {severity: ticket}
        annotations: {summary: No training has gone live for two days.}

      - alert: NextpickNoEvents
        expr: >
          sum(rate(nextpick_answers_total[1h])) > 1
          unless sum(rate(nextpick_events_total{outcome="accepted"}[1h])) > 0
        for: 30m
        labels: {severity: ticket}
        annotations: {summary: "Lists are being served, and no event comes in."}
