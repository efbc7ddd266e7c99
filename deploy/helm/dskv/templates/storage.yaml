{{- if and .Values.storage.enabled (not .Values.storage.existingClaim) }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ .Release.Name }}-data
  labels: {{- include "dskv.labels" . | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep  # results outlive `helm uninstall`
spec:
  accessModes: [ReadWriteMany]
  {{- with .Values.storage.storageClass }}
  storageClassName: {{ . | quote }}
  {{- end }}
  resources:
    requests:
      storage: {{ .Values.storage.size }}
{{- end }}
