{{- range $name := list "dispatch" "approval" "projection" "execution" (ternary "nats" "" (not .Values.nats.url)) | compact }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "belay.metadata" (list $ $name) | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "belay.labels" (list $ $name) | nindent 6 }}
{{- end }}
