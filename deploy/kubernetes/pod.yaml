# What every pod has. scheduled-pod.yaml says the same for the CronJobs.
apiVersion: apps/v1
kind: Deployment
metadata: {name: any}
spec:
  template:
    spec:
      automountServiceAccountToken: false
      # A Service called nextpick would otherwise set NEXTPICK_PORT to a URL.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: nextpick
          env:
            - {name: NEXTPICK_CONFIG, value: /config/nextpick.toml}
            # Named, so that no pod starts without it and keeps events in a file of its own.
            - name: NEXTPICK_STORE
              valueFrom: {secretKeyRef: {name: nextpick, key: NEXTPICK_STORE}}
          envFrom: [{secretRef: {name: nextpick}}]
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /config}
            - {name: home, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: config, configMap: {name: nextpick-config}}
        - {name: home, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
