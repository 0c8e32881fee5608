apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources: [deployment.yaml, service.yaml, disruption-budget.yaml]

labels:
  - pairs: {app.kubernetes.io/name: blendcast}
    includeSelectors: true

images:
  - name: blendcast
    newName: registry.example.com/blendcast  # where you pushed deploy/Dockerfile's image
    newTag: 0.2.0

# Its name holds a hash of the file, so a change of settings replaces the pods.
configMapGenerator:
  - name: blendcast
    files: [settings.toml]
