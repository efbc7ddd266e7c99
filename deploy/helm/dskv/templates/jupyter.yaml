{{- if .Values.jupyter.enabled }}
{{- $name := printf "%s-jupyter" .Release.Name }}
{{- $installed := lookup "v1" "Secret" .Release.Namespace $name }}
{{- $command := list "jupyter" "lab" "--ip=127.0.0.1" "--port=8888" "--no-browser" }}
{{- $token := dict "name" "JUPYTER_TOKEN" "valueFrom" (dict "secretKeyRef" (dict "name" $name "key" "token")) }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  labels: {{- include "dskv.labels" . | nindent 4 }}
data:
  token: {{ dig "data" "token" (randAlphaNum 48 | b64enc) $installed }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  labels: {{- include "dskv.labels" . | nindent 4 }}
spec:
  replicas: 1
  selector:
    matchLabels:
      {{- include "dskv.labels" . | nindent 6 }}
      app.kubernetes.io/component: jupyter
  template:
    metadata:
      labels:
        {{- include "dskv.labels" . | nindent 8 }}
        app.kubernetes.io/component: jupyter
    spec:
      {{- include "dskv.pod" (dict "root" . "cluster" .Release.Name "name" "jupyter" "role" "CLIENT" "command" $command "env" (list $token) "resources" .Values.jupyter.resources) | nindent 6 }}
{{- end }}
