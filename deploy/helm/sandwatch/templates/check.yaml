{{- /* Has `helm install` and `helm upgrade` fail on a config that the daemon would refuse. */}}
{{- if not .Values.release }}
{{- $name := include "sandwatch.hookName" (list . "check") }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-weight: "-1"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{ include "sandwatch.files" . }}
---
apiVersion: v1
kind: Pod
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  {{- with .Values.podLabels }}
  labels:
    {{- toYaml . | nindent 4 }}
  {{- end }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
    helm.sh/hook-output-log-policy: hook-failed
    {{- with .Values.podAnnotations }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  restartPolicy: Never
  automountServiceAccountToken: false
  enableServiceLinks: false
  {{- include "sandwatch.hookPlacement" . | indent 2 }}
  containers:
    - name: check
      args: [daemon, --config, /etc/sandwatch/config.toml, --check]
      {{- include "sandwatch.image" . | nindent 6 }}
      env: {{ toJson .Values.env }}
      resources: {{ toJson .Values.resources }}
      {{- include "sandwatch.unprivileged" . | nindent 6 }}
      volumeMounts:
        - {name: config, mountPath: /etc/sandwatch, readOnly: true}
        {{- include "sandwatch.secretMounts" . | indent 8 }}
  volumes:
    - name: config
      configMap: {name: {{ $name }}}
    {{- include "sandwatch.secretVolumes" . | indent 4 }}
{{- end }}
