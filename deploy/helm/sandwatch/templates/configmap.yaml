apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "sandwatch.metadata" . | nindent 2 }}
data:
  config.toml: |
    version = 1
    state_dir = {{ .Values.host.stateDir | quote }}
    listen = "{{ .Values.address }}:{{ .Values.port }}"
    {{- if not .Values.release }}
    {{- .Values.config | nindent 4 }}
    {{- end }}
  {{- with .Values.policies }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
