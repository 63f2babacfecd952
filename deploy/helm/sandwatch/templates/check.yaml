{{- /* Has `helm install` and `helm upgrade` fail on a config that the daemon would refuse. */}}
{{- if not .Values.release }}
{{- $name := printf "%s-check" (include "sandwatch.name" . | trimAll "\"" | trunc 57 | trimSuffix "-") | quote }}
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
  {{- /* The daemon's tolerations would let the scheduler choose a node that is down. */}}
  {{- include "sandwatch.placement" (dict "Values" (omit .Values "tolerations")) | indent 2 }}
  tolerations:
    {{- range .Values.tolerations }}
    {{- if .key }}
    - {{ toJson . }}
    {{- end }}
    {{- end }}
  containers:
    - name: check
      args: [daemon, --config, /etc/sandwatch/config.toml, --check]
      {{- include "sandwatch.image" . | nindent 6 }}
      env: {{ toJson .Values.env }}
      resources: {{ toJson .Values.resources }}
      securityContext:
        runAsUser: 0
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: config, mountPath: /etc/sandwatch, readOnly: true}
        {{- include "sandwatch.secretMounts" . | indent 8 }}
  volumes:
    - name: config
      configMap: {name: {{ $name }}}
    {{- include "sandwatch.secretVolumes" . | indent 4 }}
{{- end }}
