apiVersion: v1
kind: Service
metadata:
  {{- include "sandwatch.metadata" . | nindent 2 }}
spec:
  # Each pod speaks for its own node, so there is nothing to balance.
  clusterIP: None
  # A daemon that is not ready must stay a target, so that it is reported as down.
  publishNotReadyAddresses: true
  selector:
    {{- include "sandwatch.selector" . | nindent 4 }}
  ports:
    - {name: metrics, port: {{ .Values.port }}, targetPort: metrics}
