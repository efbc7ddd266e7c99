{{- define "dskv.labels" -}}
app.kubernetes.io/name: dskv
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "dskv.workDir" -}}
{{- if .Values.workDir }}{{ .Values.workDir }}
{{- else if .Values.storage.enabled }}{{ .Values.storage.mountPath }}/work
{{- end }}
{{- end }}

{{/* A pod's spec. Takes: root, cluster (its name), name, role (in TLS), command, resources; env, ports. */}}
{{- define "dskv.pod" -}}
{{- $values := .root.Values -}}
automountServiceAccountToken: false
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 1000
  runAsGroup: 1000
  fsGroup: 1000
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
{{- with $values.serviceAccountName }}
serviceAccountName: {{ . | quote }}
{{- end }}
{{- with $values.image.pullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
{{- with $values.nodeSelector }}
nodeSelector: {{ toJson . }}
{{- end }}
{{- with $values.tolerations }}
tolerations: {{ toJson . }}
{{- end }}
containers:
  - name: {{ .name }}
    image: "{{ $values.image.repository }}:{{ $values.image.tag | default .root.Chart.AppVersion }}"
    imagePullPolicy: {{ $values.image.pullPolicy }}
    command: {{ toJson (toStrings .command) }}
    workingDir: {{ ternary $values.storage.mountPath "/tmp" $values.storage.enabled | quote }}
    {{- /* The operator's schema takes quantities only as text. */}}
    resources:
      {{- range $bound, $amounts := .resources }}
      {{ $bound }}:
        {{- range $name, $amount := $amounts }}
        {{ $name }}: {{ $amount | quote }}
        {{- end }}
      {{- end }}
    {{- with .ports }}
    ports: {{ toJson . }}
    {{- end }}
    securityContext:
      allowPrivilegeEscalation: false
      readOnlyRootFilesystem: true
      capabilities: {drop: [ALL]}
    env:
      {{- /* Set here, or the operator would give a tcp:// address. */}}
      - name: DASK_SCHEDULER_ADDRESS
        value: "tls://{{ .cluster }}-scheduler.{{ .root.Release.Namespace }}.svc:8786"
      - {name: DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION, value: "True"}
      - {name: DASK_DISTRIBUTED__COMM__TLS__CA_FILE, value: /etc/dskv/tls/ca.crt}
      - {name: DASK_DISTRIBUTED__COMM__TLS__{{ .role }}__CERT, value: /etc/dskv/tls/tls.crt}
      - {name: DASK_DISTRIBUTED__COMM__TLS__{{ .role }}__KEY, value: /etc/dskv/tls/tls.key}
      {{- with include "dskv.workDir" .root }}
      - {name: DASK_DSKV__WORK_DIR, value: {{ . | quote }}}
      {{- end }}
      {{- /* A lost pod is replaced, but may wait for a node, and its loss is no fault of its task. */}}
      - {name: DASK_DSKV__WORKER_WAIT_SECONDS, value: "900"}
      - {name: DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES, value: "10"}
      - {name: HOME, value: /tmp}
      - {name: NUMBA_CACHE_DIR, value: /tmp/numba}
      - {name: OMP_NUM_THREADS, value: "1"}
      - {name: OPENBLAS_NUM_THREADS, value: "1"}
      {{- range concat (.env | default list) $values.env }}
      - {{ toJson . }}
      {{- end }}
    {{- with $values.envFrom }}
    envFrom: {{ toJson . }}
    {{- end }}
    volumeMounts:
      - {name: tls, mountPath: /etc/dskv/tls, readOnly: true}
      - {name: tmp, mountPath: /tmp}
      {{- if $values.storage.enabled }}
      - {name: data, mountPath: {{ $values.storage.mountPath | quote }}}
      {{- end }}
volumes:
  - name: tls
    secret:
      secretName: {{ $values.tls.existingSecret | default (printf "%s-tls" .root.Release.Name) | quote }}
      defaultMode: 288 {{- /* 0440 */}}
  - {name: tmp, emptyDir: {}}
  {{- if $values.storage.enabled }}
  - name: data
    persistentVolumeClaim:
      claimName: {{ $values.storage.existingClaim | default (printf "%s-data" .root.Release.Name) | quote }}
  {{- end }}
{{- end }}

{{/* A DaskCluster's spec. Takes: root, cluster (its name). */}}
{{- define "dskv.cluster" -}}
{{- $values := .root.Values -}}
{{- if gt (len .root.Release.Name) 36 }}
{{- fail "the release's name must have at most 36 characters, because the operator lengthens it" }}
{{- end -}}
scheduler:
  spec:
    {{- $command := list "dask" "scheduler" "--protocol" "tls" "--host" $values.scheduler.host "--port" "8786" "--dashboard-address" "127.0.0.1:8787" "--preload" "dskv.clusters.preload" }}
    {{- $ports := list (dict "name" "tcp-comm" "containerPort" 8786 "protocol" "TCP") }}
    {{- include "dskv.pod" (merge (dict "name" "scheduler" "role" "SCHEDULER" "command" $command "ports" $ports "resources" $values.scheduler.resources) .) | nindent 4 }}
  service:
    type: ClusterIP
    selector:
      dask.org/cluster-name: {{ .cluster | quote }}
      dask.org/component: scheduler
    ports:
      - {name: tcp-comm, protocol: TCP, port: 8786, targetPort: tcp-comm}
worker:
  replicas: {{ int $values.workers.replicas }}
  spec:
    {{- $command := list "dask" "worker" "--name" "$(DASK_WORKER_NAME)" "--host" "$(POD_IP)" "--protocol" "tls" "--nworkers" "1" "--nthreads" (int $values.workers.threads) "--memory-limit" "$(MEMORY_LIMIT)" "--no-dashboard" "--dashboard-address" "127.0.0.1:0" "--preload" "dskv.clusters.preload" }}
    {{- $memory := dict "name" "MEMORY_LIMIT" "valueFrom" (dict "resourceFieldRef" (dict "resource" "limits.memory")) }}
    {{- $polars := dict "name" "POLARS_MAX_THREADS" "value" (toString (int $values.workers.threads)) }}
    {{- $zarr := dict "name" "ZARR_THREADING__MAX_WORKERS" "value" (toString (int $values.workers.threads)) }}
    {{- $address := dict "name" "POD_IP" "valueFrom" (dict "fieldRef" (dict "fieldPath" "status.podIP")) }}
    {{- include "dskv.pod" (merge (dict "name" "worker" "role" "WORKER" "command" $command "env" (list $memory $address $polars $zarr) "resources" $values.workers.resources) .) | nindent 4 }}
{{- end }}
