{{- if .Values.job.enabled }}
{{- $name := printf "%s-job" .Release.Name }}
{{- $command := concat (list "dskv") .Values.job.args (list "--cluster" "$(DASK_SCHEDULER_ADDRESS)") }}
{{- /* The scheduler's pod may be placed long after this one. */}}
{{- $patience := dict "name" "DASK_DISTRIBUTED__COMM__TIMEOUTS__CONNECT" "value" "15m" }}
apiVersion: kubernetes.dask.org/v1
kind: DaskJob
metadata:
  name: {{ $name }}
  labels: {{- include "dskv.labels" . | nindent 4 }}
spec:
  job:
    spec:
      restartPolicy: Never
      {{- include "dskv.pod" (dict "root" . "cluster" $name "name" "dskv" "role" "CLIENT" "command" $command "env" (list $patience) "resources" .Values.job.resources) | nindent 6 }}
  cluster:
    spec: {{- include "dskv.cluster" (dict "root" . "cluster" $name) | nindent 6 }}
{{- end }}
