{{- define "sandwatch.name" -}}
{{- $name := ternary .Release.Name (printf "%s-sandwatch" .Release.Name) (contains "sandwatch" .Release.Name) -}}
{{- $name | trunc 63 | trimSuffix "-" | quote -}}
{{- end -}}

{{- define "sandwatch.selector" -}}
app.kubernetes.io/name: sandwatch
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "sandwatch.labels" -}}
{{ include "sandwatch.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{- define "sandwatch.metadata" -}}
name: {{ include "sandwatch.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "sandwatch.labels" . | nindent 2 }}
{{- end -}}

{{/* The data of a ConfigMap. */}}
{{- define "sandwatch.files" -}}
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
{{- end -}}

{{- define "sandwatch.placement" -}}
{{- range $key := list "priorityClassName" "imagePullSecrets" "nodeSelector" "tolerations" "affinity" }}
{{- with get $.Values $key }}
{{ dict $key . | toYaml }}
{{- end }}
{{- end }}
{{- end -}}

{{/* The name of a hook's objects. It takes the chart's context and a word. */}}
{{- define "sandwatch.hookName" -}}
{{- printf "%s-%s" (include "sandwatch.name" (first .) | trimAll "\"" | trunc 55 | trimSuffix "-") (last .) | quote -}}
{{- end -}}

{{/*
Where a hook's one pod may run. It does not tolerate all `NoExecute` taints, or the scheduler could choose a node that is
down. The daemon's priority class may need the chart's quota.
*/}}
{{- define "sandwatch.hookPlacement" -}}
{{- include "sandwatch.placement" (dict "Values" (omit .Values "tolerations" "priorityClassName")) }}
tolerations:
  {{- range .Values.tolerations }}
  {{- if .key }}
  - {{ toJson . }}
  {{- else }}
  - {operator: Exists, effect: NoSchedule}
  {{- end }}
  {{- end }}
{{- end -}}

{{- define "sandwatch.unprivileged" -}}
securityContext:
  runAsUser: 0
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end -}}

{{- define "sandwatch.nodeVolumes" -}}
- name: state
  hostPath: {path: {{ .Values.host.stateDir | quote }}, type: DirectoryOrCreate}
- name: cgroup
  hostPath: {path: {{ .Values.host.cgroup | quote }}, type: Directory}
- name: bpf
  hostPath: {path: {{ .Values.host.bpf | quote }}, type: Directory}
- name: run
  hostPath: {path: {{ .Values.host.run | quote }}, type: DirectoryOrCreate}
# For SQLite's temporary files.
- name: tmp
  emptyDir: {}
{{- end -}}

{{- define "sandwatch.secretVolumes" -}}
{{- range $index, $name := .Values.secrets }}
- name: secret-{{ $index }}
  secret: {secretName: {{ $name | quote }}, defaultMode: 256}
{{- end }}
{{- end -}}

{{- define "sandwatch.secretMounts" -}}
{{- range $index, $name := .Values.secrets }}
- {name: secret-{{ $index }}, mountPath: /etc/sandwatch-secrets/{{ $name }}, readOnly: true}
{{- end }}
{{- end -}}

{{- define "sandwatch.image" -}}
{{- $repository := required "set image.repository to where you pushed the image of deploy/Containerfile" .Values.image.repository -}}
image: {{ printf "%s:%s" $repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
{{- end -}}

{{/* What the daemon's container shares with the one that releases its pins. */}}
{{- define "sandwatch.container" -}}
{{ include "sandwatch.image" . }}
env:
  - name: NODE_NAME
    valueFrom:
      fieldRef:
        fieldPath: spec.nodeName
  # It finds the node's pod when it is run, since a rollout renames that. The kubelet turns $$ into $.
  - name: SANDWATCH_SHOW_PREFIX
    value: >-
      kubectl exec --namespace {{ .Release.Namespace }} "$$(kubectl get pod --namespace {{ .Release.Namespace }}
      --selector app.kubernetes.io/name=sandwatch,app.kubernetes.io/instance={{ .Release.Name }}
      --field-selector spec.nodeName=$(NODE_NAME) --output name)" --
  {{- with .Values.env }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
securityContext:
  {{- toYaml .Values.securityContext | nindent 2 }}
resources:
  {{- toYaml .Values.resources | nindent 2 }}
volumeMounts:
  - {name: config, mountPath: /etc/sandwatch, readOnly: true}
  - {name: state, mountPath: {{ .Values.host.stateDir | quote }}}
  - {name: cgroup, mountPath: /sys/fs/cgroup}
  - {name: bpf, mountPath: /sys/fs/bpf}
  - {name: run, mountPath: /run/sandwatch}
  - {name: tmp, mountPath: /tmp}
  {{- include "sandwatch.secretMounts" . | indent 2 }}
{{- end -}}
