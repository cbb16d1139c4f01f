{{- if .Values.networkPolicy.enabled }}
{{- $policy := .Values.networkPolicy }}
{{- if and .Values.nats.url (not $policy.egress) }}
{{- fail "with nats.url, add a rule to networkPolicy.egress that lets the services reach that cluster" }}
{{- end }}
{{- $nats := include "belay.labels" (list . "nats") | fromYaml | toJson }}
{{- range $name := list "dispatch" "approval" "projection" "execution" "init" }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "belay.metadata" (list $ $name) | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "belay.labels" (list $ $name) | nindent 6 }}
  policyTypes: [Ingress, Egress]
  {{- /* A rule with no peers admits everyone, so it is left out. */}}
  ingress:
    {{- with $policy.metricsFrom }}
    - from: {{ toJson . }}
      ports: [{port: 8421}]
    {{- end }}
    {{- if and (eq $name "projection") $policy.consoleFrom }}
    - from: {{ toJson $policy.consoleFrom }}
      ports: [{port: http}]
    {{- end }}
  egress:
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    - to: [{podSelector: {matchLabels: {{ $nats }}}}]
      ports: [{port: 4222}]
    {{- if has $name (list "approval" "projection" "execution") }}
    # For webhooks, OpenID Connect, models and repositories.
    - to:
        - ipBlock:
            cidr: 0.0.0.0/0
            except: [10.0.0.0/8, 100.64.0.0/10, 169.254.0.0/16, 172.16.0.0/12, 192.168.0.0/16]
    {{- end }}
    {{- range $policy.egress }}
    - {{ toJson . }}
    {{- end }}
{{- end }}
{{- if not .Values.nats.url }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "belay.metadata" (list . "nats") | nindent 2 }}
spec:
  podSelector: {matchLabels: {{ $nats }}}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {{- include "belay.labels" (list . "") | nindent 14 }}
        {{- range $policy.natsFrom }}
        - {{ toJson . }}
        {{- end }}
      ports: [{port: 4222}]
    - from: [{podSelector: {matchLabels: {{ $nats }}}}]
      ports: [{port: 6222}]
    {{- with $policy.metricsFrom }}
    - from: {{ toJson . }}
      ports: [{port: 8222}]
    {{- end }}
  egress:
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    - to: [{podSelector: {matchLabels: {{ $nats }}}}]
      ports: [{port: 6222}]
{{- end }}
{{- end }}
