apiVersion: batch/v1
kind: CronJob
metadata: {name: nextpick-train}
spec:
  schedule: "0 2 * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 1
      activeDeadlineSeconds: 14400
      # A refusal by the gate would only come again.
      podFailurePolicy:
        rules:
          - action: FailJob
            onExitCodes: {operator: In, values: [3]}
      template:
        spec:
          restartPolicy: Never
          containers:
            - name: nextpick
              image: nextpick-trainer
              command: [nextpick, train, "s3://my-bucket/exports/events/*.parquet"]
              resources:
                requests: {cpu: "4", memory: 8Gi, ephemeral-storage: 20Gi}
                limits: {memory: 16Gi}
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: nextpick-index}
spec:
  # Each run is a version, and five are kept. For more runs, raise keep_versions.
  schedule: "0 10,18 * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 1
      activeDeadlineSeconds: 7200
      template:
        spec:
          restartPolicy: Never
          containers:
            - name: nextpick
              image: nextpick-service
              command: [nextpick, index]
              resources:
                requests: {cpu: "2", memory: 4Gi, ephemeral-storage: 20Gi}
                limits: {memory: 8Gi}
