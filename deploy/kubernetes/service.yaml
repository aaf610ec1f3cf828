apiVersion: apps/v1
kind: Deployment
metadata: {name: nextpick}
spec:
  selector:
    matchLabels: &serving {app.kubernetes.io/component: service}
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  template:
    metadata:
      labels: *serving
    spec:
      # The pause below, then the service's own 10 seconds.
      terminationGracePeriodSeconds: 30
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: *serving}
      containers:
        - name: nextpick
          image: nextpick-service
          command: [nextpick, serve, --workers, "2"]
          ports: [{name: http, containerPort: 8000}]
          resources:
            requests: {cpu: "2", memory: 2Gi, ephemeral-storage: 10Gi}
            limits: {memory: 4Gi}
          # A new pod fetches the version and compiles its kernels.
          startupProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          # Requests keep coming until every proxy has heard that the pod is ending.
          lifecycle:
            preStop: {exec: {command: [sleep, "10"]}}
---
apiVersion: v1
kind: Service
metadata: {name: nextpick}
spec:
  selector: {app.kubernetes.io/component: service}
  ports: [{name: http, port: 80, targetPort: http}]
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: nextpick}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: nextpick}
  minReplicas: 2
  maxReplicas: 20
  # A busy worker forms larger batches, so it has more in reserve than its CPU use suggests.
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 70}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: nextpick}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/component: service}
