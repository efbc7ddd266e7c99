{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ .Release.Name | quote }}
  labels: {{- include "dskv.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "dskv.labels" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {{- include "dskv.labels" . | nindent 14 }}
{{- end }}
