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
    {{- if .Values.release }}
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
    {{- else }}
    # The new pod takes over from the old one, which then finishes the requests that it has begun.
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
    {{- end }}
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
      terminationGracePeriodSeconds: 610
      {{- include "sandwatch.placement" . | indent 6 }}
      {{- if .Values.release }}
      initContainers:
        - name: release
          args: [daemon, --config, /etc/sandwatch/config.toml, --release]
          {{- include "sandwatch.container" . | nindent 10 }}
      {{- end }}
      containers:
        - name: sandwatch
          args:
            - daemon
            - --config=/etc/sandwatch/config.toml
            - --take-over
            {{- if and .Values.host.nriPlugins (not .Values.release) }}
            {{- if ne (clean .Values.host.run) "/run/sandwatch" }}
            {{- fail "the NRI plugin finds the daemon only in /run/sandwatch: leave host.run at that, or set host.nriPlugins to \"\"" }}
            {{- end }}
            - {{ printf "--nri-plugins=%s" .Values.host.nriPlugins | quote }}
            {{- end }}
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
        {{- include "sandwatch.nodeVolumes" . | nindent 8 }}
        {{- include "sandwatch.secretVolumes" . | indent 8 }}
