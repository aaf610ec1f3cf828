# docs/scaling.md says what to change here, and which secret to make first.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources: [service.yaml, training.yaml, mailing.yaml]

images:
  - {name: nextpick-service, newName: registry.example.com/nextpick-service, newTag: 0.1.0}
  - {name: nextpick-trainer, newName: registry.example.com/nextpick-trainer, newTag: 0.1.0}

# The name gains a hash of the file, so a changed config replaces the pods.
configMapGenerator:
  - name: nextpick-config
    files: [nextpick.toml]

labels:
  - pairs: {app.kubernetes.io/name: nextpick}
    includeSelectors: true

patches:
  - {path: pod.yaml, target: {kind: Deployment}}
  - {path: pod.yaml, target: {kind: Job}}
  - {path: scheduled-pod.yaml, target: {kind: CronJob}}
