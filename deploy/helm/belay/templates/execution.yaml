{{- $it := list . "execution" }}
apiVersion: v1
kind: Service
metadata: {{- include "belay.metadata" $it | nindent 2 }}
spec:
  clusterIP: None
  selector: {{- include "belay.labels" $it | nindent 4 }}
  ports: [{name: monitor, port: 8421}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "belay.metadata" $it | nindent 2 }}
spec:
  replicas: {{ .Values.execution.replicas }}
  serviceName: {{ .Release.Name }}-execution
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "belay.labels" $it | nindent 6 }}
  template:
    metadata: {{- include "belay.podMetadata" $it | nindent 6 }}
    spec:
      {{- include "belay.pod" . | nindent 6 }}
      {{- include "belay.spread" $it | nindent 6 }}
      terminationGracePeriodSeconds: {{ add .Values.execution.drainSeconds 120 }}
      containers:
        - {{ include "belay.container" $it | indent 10 | trim }}
          # The default profile allows no namespaces. So the node is root, with the
          # capabilities to run agents as another user, who cannot read its credentials.
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            seccompProfile: {type: RuntimeDefault}
            capabilities:
              drop: [ALL]
              add: [CHOWN, DAC_OVERRIDE, FOWNER, KILL, SETGID, SETUID]
          volumeMounts:
            {{- include "belay.mounts" "node.$(POD)" | nindent 12 }}
            - {name: data, mountPath: /var/lib/belay, subPath: data}
            - {name: data, mountPath: /home/belay-agent, subPath: home}
      # A new volume belongs to root.
      initContainers:
        - name: folders
          image: {{ include "belay.image" $it | quote }}
          command: [sh, -ec, "mkdir -p /volume/data /volume/home; chmod 755 /volume/data; chown belay-agent: /volume/home"]
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            seccompProfile: {type: RuntimeDefault}
            capabilities: {drop: [ALL], add: [CHOWN]}
          volumeMounts: [{name: data, mountPath: /volume}]
      volumes: {{- include "belay.volumes" . | nindent 8 }}
  volumeClaimTemplates: {{- include "belay.claim" .Values.execution | nindent 4 }}
