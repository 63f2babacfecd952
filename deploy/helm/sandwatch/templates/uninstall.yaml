{{- /* After `helm uninstall`, a pod on each node lifts the policies and removes the NRI plugin, and Helm waits for them. */}}
{{- define "sandwatch.uninstallHook" -}}
metadata:
  name: {{ include "sandwatch.hookName" (list (first .) "release") }}
  namespace: {{ (first .).Release.Namespace | quote }}
  annotations:
    helm.sh/hook: post-delete
    helm.sh/hook-weight: {{ last . | quote }}
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded,hook-failed
    helm.sh/hook-output-log-policy: hook-failed
{{- end -}}
{{- $name := include "sandwatch.hookName" (list . "release") }}
{{- $bare := dict "Values" (mergeOverwrite (omit .Values "policies" "secrets" "priorityClassName" "resources") (dict "release" true)) "Release" .Release "Chart" .Chart }}
apiVersion: v1
kind: ConfigMap
{{ include "sandwatch.uninstallHook" (list . 0) }}
{{ include "sandwatch.files" $bare }}
---
apiVersion: v1
kind: ServiceAccount
{{ include "sandwatch.uninstallHook" (list . 0) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "sandwatch.uninstallHook" (list . 0) }}
rules:
  - {apiGroups: [apps], resources: [daemonsets], resourceNames: [{{ $name }}], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ include "sandwatch.uninstallHook" (list . 1) }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: apps/v1
kind: DaemonSet
{{ include "sandwatch.uninstallHook" (list . 1) }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: sandwatch-release, app.kubernetes.io/instance: {{ .Release.Name | quote }}}
  template:
    metadata:
      labels: {{ merge (dict "app.kubernetes.io/name" "sandwatch-release" "app.kubernetes.io/instance" .Release.Name) .Values.podLabels | toJson }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      hostPID: true
      automountServiceAccountToken: false
      enableServiceLinks: false
      {{- include "sandwatch.placement" $bare | indent 6 }}
      # It fails, and is tried again, for as long as the daemon runs.
      initContainers:
        - name: release
          args: [daemon, --config, /etc/sandwatch/config.toml, --release]
          {{- include "sandwatch.container" $bare | nindent 10 }}
      containers:
        - name: released
          args: [await-rollout]
          {{- include "sandwatch.image" . | nindent 10 }}
          {{- include "sandwatch.unprivileged" . | nindent 10 }}
      volumes:
        - name: config
          configMap: {name: {{ $name }}}
        {{- include "sandwatch.nodeVolumes" . | nindent 8 }}
---
apiVersion: v1
kind: Pod
{{ include "sandwatch.uninstallHook" (list . 2) }}
  labels: {{ toJson .Values.podLabels }}
spec:
  restartPolicy: Never
  serviceAccountName: {{ $name }}
  enableServiceLinks: false
  {{- include "sandwatch.hookPlacement" . | indent 2 }}
  containers:
    - name: wait
      args: [await-rollout, {{ $name }}]
      {{- include "sandwatch.image" . | nindent 6 }}
      {{- include "sandwatch.unprivileged" . | nindent 6 }}
