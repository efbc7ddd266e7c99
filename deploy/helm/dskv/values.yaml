image:
  repository: dskv  # where you pushed the image of deploy/Containerfile
  tag: ""  # default: the chart's appVersion
  pullPolicy: IfNotPresent
  pullSecrets: []

# A standing DaskCluster with the release's name.
cluster:
  enabled: true

# A DaskJob: a cluster of its own that runs one command and is then deleted.
job:
  enabled: false
  args: [demo]  # the words after `dskv`; paths are relative to storage.mountPath, or none without storage
  resources:
    requests: {cpu: 1, memory: 4Gi}
    limits: {memory: 4Gi}

scheduler:
  host: 0.0.0.0  # the Service arrives at the pod's address, and kubectl port-forward at its loopback
  resources:
    requests: {cpu: 1, memory: 2Gi}
    limits: {memory: 2Gi}

workers:
  replicas: 2
  threads: 4
  resources:
    requests: {cpu: 4, memory: 8Gi}
    limits: {memory: 8Gi}

# One volume that all pods share. Without it, a job can resume only if workDir is a URL.
storage:
  enabled: true
  existingClaim: ""
  size: 100Gi
  storageClass: ""  # must offer ReadWriteMany
  mountPath: /data

workDir: ""  # default: work/ under storage.mountPath, or none without storage

tls:
  existingSecret: ""  # with ca.crt, tls.crt and tls.key; default: one made at installation
  days: 825

# Admits only the release's own pods.
networkPolicy:
  enabled: true

# JupyterLab, reached with kubectl port-forward. Build the image with --build-arg PACKAGES=jupyterlab.
jupyter:
  enabled: false
  resources:
    requests: {cpu: 1, memory: 4Gi}
    limits: {memory: 4Gi}

# For every pod.
env: []
envFrom: []  # such as [{secretRef: {name: s3-keys}}]
serviceAccountName: ""
nodeSelector: {}
tolerations: []
