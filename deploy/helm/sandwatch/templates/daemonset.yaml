apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "sandwatch.metadata" . | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "sandwatch.selector" . | nindent 6 }}
  updateStrategy:
    type: RollingUpdate
    # A node has room for one daemon. Its pins enforce between the old pod and the new.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  template:
    metadata:
      labels:
        {{- include "sandwatch.labels" . | nindent 8 }}
        {{- with .Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      hostPID: true
      automountServiceAccountToken: false
      enableServiceLinks: false
      {{- include "sandwatch.placement" . | indent 6 }}
      {{- if .Values.release }}
      initContainers:
        - name: release
          args: [daemon, --config, /etc/sandwatch/config.toml, --release]
          {{- include "sandwatch.container" . | nindent 10 }}
      {{- end }}
      containers:
        - name: sandwatch
          args: [daemon, --config, /etc/sandwatch/config.toml]
          {{- include "sandwatch.container" . | nindent 10 }}
          ports:
            - {name: metrics, containerPort: {{ .Values.port }}}
          startupProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
      volumes:
        - name: config
          configMap: {name: {{ include "sandwatch.name" . }}}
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
        {{- include "sandwatch.secretVolumes" . | indent 8 }}
