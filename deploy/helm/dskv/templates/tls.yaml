{{- if not .Values.tls.existingSecret }}
{{- $name := printf "%s-tls" .Release.Name }}
{{- $installed := lookup "v1" "Secret" .Release.Namespace $name }}
apiVersion: v1
kind: Secret
type: kubernetes.io/tls
metadata:
  name: {{ $name }}
  labels: {{- include "dskv.labels" . | nindent 4 }}
data:
  {{- if $installed }}
  {{- /* Running pods hold these, so an upgrade keeps them. */}}
  {{- toYaml $installed.data | nindent 2 }}
  {{- else }}
  {{- $authority := genCA (printf "%s-ca" .Release.Name) (int .Values.tls.days) }}
  {{- $pair := genSignedCert .Release.Name nil nil (int .Values.tls.days) $authority }}
  ca.crt: {{ b64enc $authority.Cert }}
  tls.crt: {{ b64enc $pair.Cert }}
  tls.key: {{ b64enc $pair.Key }}
  {{- end }}
{{- end }}
