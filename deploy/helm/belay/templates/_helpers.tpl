{{/* Those that take a list take the root context and a component's name. */}}

{{- define "belay.labels" -}}
app.kubernetes.io/name: belay
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
{{- with last . }}
app.kubernetes.io/component: {{ . }}
{{- end }}
{{- end }}

{{- define "belay.metadata" -}}
name: {{ (first .).Release.Name }}-{{ last . }}
labels: {{- include "belay.labels" . | nindent 2 }}
{{- end }}

{{- define "belay.image" -}}
{{- $values := (first .).Values }}
{{- $tag := dig (last .) "tag" "" $values.AsMap | default $values.image.tag }}
{{- required "set image.registry to where you pushed Belay's images" $values.image.registry }}/belay-{{ last . }}:{{ required "set image.tag to the tag of Belay's images" $tag }}
{{- end }}

{{- define "belay.config" -}}
{{- $nats := dict "max_store" .Values.nats.maxStore }}
{{- $execution := dict "drain_timeout" (printf "%ds" (int .Values.execution.drainSeconds)) }}
{{- mergeOverwrite (deepCopy .Values.config) (dict "nats" $nats "execution" $execution) | toYaml }}
{{- end }}

{{/* Takes the root context and a format, into which each server's host name goes. */}}
{{- define "belay.servers" -}}
{{- $release := (first .).Release }}
{{- range $i := until 3 }}
{{- if $i }},{{ end }}{{ printf (last $) (printf "%s-nats-%d.%s-nats.%s.svc" $release.Name $i $release.Name $release.Namespace) }}
{{- end }}
{{- end }}

{{- define "belay.spread" -}}
topologySpreadConstraints:
  - topologyKey: kubernetes.io/hostname
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels: {{- include "belay.labels" . | nindent 8 }}
{{- end }}

{{- define "belay.pod" -}}
automountServiceAccountToken: false
enableServiceLinks: false
imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
{{- end }}

{{- define "belay.unprivilegedPod" -}}
{{ include "belay.pod" . }}
securityContext:
  runAsNonRoot: true
  runAsUser: 10000
  runAsGroup: 10000
  fsGroup: 10000
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "belay.unprivileged" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{- define "belay.claim" -}}
- metadata: {name: data}
  spec:
    accessModes: [ReadWriteOnce]
    {{- with .storageClass }}
    storageClassName: {{ quote . }}
    {{- end }}
    resources:
      requests: {storage: {{ quote .storage }}}
{{- end }}
