{{- if .Values.cluster.enabled }}
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: {{ .Release.Name | quote }}
  labels: {{- include "dskv.labels" . | nindent 4 }}
spec: {{- include "dskv.cluster" (dict "root" . "cluster" .Release.Name) | nindent 2 }}
{{- end }}
