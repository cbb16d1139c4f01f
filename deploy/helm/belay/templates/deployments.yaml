{{- range $name := list "dispatch" "approval" "projection" }}
{{- $it := list $ $name }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "belay.metadata" $it | nindent 2 }}
spec:
  replicas: {{ (get $.Values $name).replicas }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {{- include "belay.labels" $it | nindent 6 }}
  template:
    metadata: {{- include "belay.podMetadata" $it | nindent 6 }}
    spec:
      {{- include "belay.unprivilegedPod" $ | nindent 6 }}
      {{- include "belay.spread" $it | nindent 6 }}
      containers:
        - {{ include "belay.container" $it | indent 10 | trim }}
          {{- include "belay.unprivileged" $ | nindent 10 }}
          volumeMounts:
            {{- include "belay.mounts" $name | nindent 12 }}
            - {name: data, mountPath: /var/lib/belay}
      volumes:
        {{- include "belay.volumes" $ | nindent 8 }}
        - {name: data, emptyDir: {}}
{{- end }}
{{- if .Values.config.http }}
---
apiVersion: v1
kind: Service
metadata: {{- include "belay.metadata" (list . "projection") | nindent 2 }}
spec:
  selector: {{- include "belay.labels" (list . "projection") | nindent 4 }}
  ports: [{name: http, port: 8420, targetPort: http}]
{{- end }}
