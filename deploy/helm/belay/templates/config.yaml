apiVersion: v1
kind: ConfigMap
metadata: {{- include "belay.metadata" (list . "config") | nindent 2 }}
data:
  belay.yaml: | {{- include "belay.config" . | nindent 4 }}
