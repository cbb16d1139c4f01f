{{/* What the pods that connect to NATS have in common. */}}

{{- define "belay.env" -}}
- name: NATS_URL
  value: {{ .Values.nats.url | default (include "belay.servers" (list . "tls://%s:4222")) | quote }}
- {name: NATS_CA, value: /etc/belay/ca.crt}
- {name: NATS_CREDS, value: /run/belay/nats.creds}
- name: POD
  valueFrom: {fieldRef: {fieldPath: metadata.name}}
{{- range $name, $value := .Values.env }}
- {name: {{ quote $name }}, value: {{ quote $value }}}
{{- end }}
{{- end }}

{{/* Takes the NATS user, whose file is the only one of the Secret that the pod sees. */}}
{{- define "belay.mounts" -}}
- {name: config, mountPath: /etc/belay, readOnly: true}
- {name: creds, mountPath: /run/belay/nats.creds, subPathExpr: {{ . }}.creds, readOnly: true}
- {name: tmp, mountPath: /tmp}
{{- end }}

{{- define "belay.volumes" -}}
- name: config
  projected:
    sources:
      - configMap: {name: {{ .Release.Name }}-config}
      - secret:
          name: {{ quote .Values.tlsSecret }}
          items: [{key: ca.crt, path: ca.crt}]
- name: creds
  secret: {secretName: {{ quote .Values.credsSecret }}, defaultMode: 0400}
- {name: tmp, emptyDir: {}}
{{- end }}

{{/* Approval reloads its section, so a change of rules restarts nothing. */}}
{{- define "belay.podMetadata" -}}
labels: {{- include "belay.labels" . | nindent 2 }}
annotations:
  checksum/config: {{ omit (include "belay.config" (first .) | fromYaml) "approval" | toYaml | sha256sum }}
  prometheus.io/scrape: "true"
  prometheus.io/port: "8421"
{{- end }}

{{- define "belay.container" -}}
{{- $service := get (first .).Values (last .) -}}
name: {{ last . }}
image: {{ include "belay.image" . | quote }}
args: [--config, /etc/belay/belay.yaml, --data, /var/lib/belay, --monitor, ":8421"]
env: {{- include "belay.env" (first .) | nindent 2 }}
{{- with $service.envSecret }}
envFrom: [{secretRef: {name: {{ quote . }}}}]
{{- end }}
ports:
  - {name: monitor, containerPort: 8421}
  {{- if and (eq (last .) "projection") (first .).Values.config.http }}
  - {name: http, containerPort: {{ include "belay.httpPort" (first .) }}}
  {{- end }}
livenessProbe:
  httpGet: {path: /healthz, port: monitor}
  timeoutSeconds: 5
  failureThreshold: 6
readinessProbe:
  httpGet: {path: /readyz, port: monitor}
  periodSeconds: 5
  timeoutSeconds: 5
resources: {{ toJson $service.resources }}
{{- end }}

{{- define "belay.httpPort" -}}
{{- required "set config.http.listen to \":8420\", as the default is loopback" .Values.config.http.listen | splitList ":" | last }}
{{- end }}
