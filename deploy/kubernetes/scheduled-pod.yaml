# As pod.yaml, at the depth at which a CronJob has its pod.
apiVersion: batch/v1
kind: CronJob
metadata: {name: any}
spec:
  jobTemplate:
    spec:
      template:
        spec:
          automountServiceAccountToken: false
          enableServiceLinks: false
          securityContext:
            runAsNonRoot: true
            fsGroup: 10001
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: nextpick
              env:
                - {name: NEXTPICK_CONFIG, value: /config/nextpick.toml}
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
