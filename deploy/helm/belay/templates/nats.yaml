{{- if not .Values.nats.url }}
{{- $it := list . "nats" }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "belay.metadata" $it | nindent 2 }}
data:
  nats.conf: | {{- .Files.Get "files/nats.conf" | nindent 4 }}
  serve.sh: | {{- .Files.Get "files/serve.sh" | nindent 4 }}
---
apiVersion: v1
kind: Service
metadata: {{- include "belay.metadata" $it | nindent 2 }}
spec:
  clusterIP: None
  # No server is ready before they have found each other.
  publishNotReadyAddresses: true
  selector: {{- include "belay.labels" $it | nindent 4 }}
  ports:
    - {name: client, port: 4222}
    - {name: route, port: 6222}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "belay.metadata" $it | nindent 2 }}
spec:
  replicas: 3
  serviceName: {{ .Release.Name }}-nats
  podManagementPolicy: Parallel
  minReadySeconds: 10
  selector:
    matchLabels: {{- include "belay.labels" $it | nindent 6 }}
  template:
    metadata:
      labels: {{- include "belay.labels" $it | nindent 8 }}
      annotations:
        checksum/config: {{ print (.Files.Get "files/nats.conf") (.Files.Get "files/serve.sh") | sha256sum }}
    spec:
      {{- include "belay.unprivilegedPod" . | nindent 6 }}
      {{- include "belay.spread" $it | nindent 6 }}
      terminationGracePeriodSeconds: 60
      containers:
        - name: nats
          image: {{ quote .Values.nats.image }}
          workingDir: /etc/nats
          command: [sh, /etc/nats/serve.sh]
          args: [--config, /etc/nats/nats.conf]
          env:
            - name: SERVER_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - {name: CLIENT_LISTEN, value: "0.0.0.0:4222"}
            - {name: ROUTE_LISTEN, value: "0.0.0.0:6222"}
            - {name: MONITOR_LISTEN, value: "0.0.0.0:8222"}
            - name: ROUTES
              value: '[{{ include "belay.servers" (list . `"nats://%s:6222"`) }}]'
            - {name: STORE_DIR, value: /var/lib/nats}
            - {name: MAX_STORE, value: {{ quote .Values.nats.maxStore }}}
          ports:
            - {name: client, containerPort: 4222}
            - {name: route, containerPort: 6222}
            - {name: monitor, containerPort: 8222}
          # A large store takes long to recover.
          startupProbe:
            httpGet: {path: "/healthz?js-enabled-only=true", port: monitor}
            failureThreshold: 90
          livenessProbe:
            httpGet: {path: "/healthz?js-enabled-only=true", port: monitor}
            timeoutSeconds: 5
            failureThreshold: 6
          # Ready means that every stream has caught up, so the next server may go down.
          readinessProbe:
            httpGet: {path: /healthz, port: monitor}
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{ toJson .Values.nats.resources }}
          {{- include "belay.unprivileged" . | nindent 10 }}
          volumeMounts:
            - {name: config, mountPath: /etc/nats, readOnly: true}
            - {name: data, mountPath: /var/lib/nats}
      volumes:
        - name: config
          projected:
            defaultMode: 0440
            sources:
              - configMap: {name: {{ .Release.Name }}-nats}
              - secret:
                  name: {{ quote .Values.credsSecret }}
                  items: [{key: auth.conf, path: auth.conf}]
              - secret:
                  name: {{ quote .Values.tlsSecret }}
                  items:
                    - {key: ca.crt, path: tls/ca.crt}
                    - {key: tls.crt, path: tls/tls.crt}
                    - {key: tls.key, path: tls/tls.key}
              - secret:
                  name: {{ quote .Values.storeKeySecret }}
                  items: [{key: store.key, path: store.key}]
  volumeClaimTemplates: {{- include "belay.claim" .Values.nats | nindent 4 }}
{{- end }}
