{{- $it := list . "init" }}
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "belay.metadata" $it | nindent 2 }}
  annotations:
    helm.sh/hook: post-install,post-upgrade
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  backoffLimit: 10
  template:
    metadata:
      labels: {{- include "belay.labels" $it | nindent 8 }}
    spec:
      {{- include "belay.unprivilegedPod" . | nindent 6 }}
      restartPolicy: Never
      containers:
        - name: init
          image: {{ include "belay.image" (list . "cli") | quote }}
          args: [admin, init, --config, /etc/belay/belay.yaml]
          env: {{- include "belay.env" . | nindent 12 }}
          {{- include "belay.unprivileged" . | nindent 10 }}
          volumeMounts: {{- include "belay.mounts" "admin" | nindent 12 }}
      volumes: {{- include "belay.volumes" . | nindent 8 }}
