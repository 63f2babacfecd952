{{- /* GKE admits a pod of a system priority class outside kube-system only under a quota for that class. */}}
{{- if hasPrefix "system-" .Values.priorityClassName }}
apiVersion: v1
kind: ResourceQuota
metadata:
  {{- include "sandwatch.metadata" . | nindent 2 }}
spec:
  hard: {pods: 1M}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [{{ .Values.priorityClassName | quote }}]}
{{- end }}
