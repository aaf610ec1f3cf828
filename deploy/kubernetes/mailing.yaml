# Every user's list, in eight files. A Job cannot be changed, so its label lets `apply` leave it out.
apiVersion: batch/v1
kind: Job
metadata:
  name: nextpick-mailing
  labels: {task: mailing}
spec:
  completionMode: Indexed
  completions: 8
  parallelism: 8
  backoffLimitPerIndex: 2
  ttlSecondsAfterFinished: 3600
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: nextpick
          image: nextpick-service
          command:
            - nextpick
            - recommend
            - --all
            - --shard=$(SHARD)/8
            - --out=s3://my-bucket/mailing/part-$(SHARD).parquet
          env:
            - name: SHARD
              valueFrom:
                fieldRef:
                  fieldPath: metadata.annotations['batch.kubernetes.io/job-completion-index']
          resources:
            requests: {cpu: "1", memory: 2Gi, ephemeral-storage: 10Gi}
            limits: {memory: 4Gi}
