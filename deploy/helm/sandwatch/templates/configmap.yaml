apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "sandwatch.metadata" . | nindent 2 }}
{{ include "sandwatch.files" . }}
