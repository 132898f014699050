{{/* What an agent's and a peer's pod templates share. The caller goes on with how it is scheduled. */}}
{{- define "node-warden.pod" -}}
{{- $isPeer := eq .role "peer" }}
{{- $all := .root.Values }}
{{- $own := ternary $all.peers $all.agent $isPeer }}
{{- $reports := ne $isPeer $all.reports.local }}
{{- $proof := ternary $all.peers.proof dict $isPeer }}
{{- $secret := $proof.fenceSecret }}
{{- $needsTmp := or $secret $proof.fenceAgents }}
{{- $reboots := and (not $isPeer) $all.agent.allowReboot }}
{{- $image := print (include "node-warden.image" .root) (ternary "" "-fence-agents" (empty $proof.fenceAgents)) -}}
metadata:
  labels:
    {{- include "node-warden.labels" (dict "root" .root "role" .role "labels" $own.podLabels) | nindent 4 }}
  {{- with $own.podAnnotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  serviceAccountName: {{ include "node-warden.account" . }}
  # It must run before the pod network does.
  hostNetwork: true
  dnsPolicy: {{ $all.dnsPolicy }}
  # A Service named node-warden would otherwise set NODE_WARDEN_* variables.
  enableServiceLinks: false
  terminationGracePeriodSeconds: 10
  {{- $pullSecrets := $all.image.pullSecrets | default list }}
  {{- range ($all.global | default dict).imagePullSecrets }}
  {{- /* Parent charts list them as names or as objects. */}}
  {{- if kindIs "map" . }}{{ $pullSecrets = append $pullSecrets .name }}{{ else }}{{ $pullSecrets = append $pullSecrets . }}{{ end }}
  {{- end }}
  {{- with uniq $pullSecrets }}
  imagePullSecrets:
  {{- range . }}
  - name: {{ . | quote }}
  {{- end }}
  {{- end }}
  securityContext:
    runAsNonRoot: true
    runAsUser: 65532
    runAsGroup: 65532
    fsGroup: 65532
    seccompProfile: {type: RuntimeDefault}
  containers:
  - name: node-warden
    image: {{ $own.image | default $image | quote }}
    imagePullPolicy: {{ $all.image.pullPolicy }}
    args:
    {{- concat (include "node-warden.args" . | fromYamlArray) $own.extraArgs | toYaml | nindent 4 }}
    env:
    - name: NODE_NAME
      valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
    {{- if and $reports $all.reports.endpointSecret }}
    - name: NODE_WARDEN_ENDPOINT
      valueFrom: {secretKeyRef: {name: {{ $all.reports.endpointSecret | quote }}, key: url}}
    {{- end }}
    {{- with $all.notify.secret }}
    - name: NODE_WARDEN_NOTIFY_URL
      valueFrom: {secretKeyRef: {name: {{ . | quote }}, key: url}}
    {{- end }}
    {{- /* A variable, so that notify-test in the pod has it too. */}}
    {{- with $all.clusterName }}
    - {name: NODE_WARDEN_CLUSTER_NAME, value: {{ . | quote }}}
    {{- end }}
    {{- with $own.extraEnv }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
    ports:
    - {name: http, containerPort: {{ $own.port }}}
    livenessProbe:
      httpGet: {path: /healthz, port: http}
      periodSeconds: 20
      timeoutSeconds: 5
    readinessProbe:
      httpGet: {path: /readyz, port: http}
      timeoutSeconds: 5
    resources:
      {{- toYaml $own.resources | nindent 6 }}
    securityContext:
      allowPrivilegeEscalation: false
      readOnlyRootFilesystem: true
      capabilities: {drop: [ALL]}
    terminationMessagePolicy: FallbackToLogsOnError
    {{- if or $needsTmp $reboots $own.extraVolumeMounts }}
    volumeMounts:
    {{- if $reboots }}
    - {name: reboot, mountPath: /run/node-warden}
    {{- end }}
    {{- if $secret }}
    - {name: fence, mountPath: /etc/node-warden/fence, readOnly: true}
    {{- end }}
    {{- if $needsTmp }}
    - {name: fence-tmp, mountPath: /tmp}
    {{- end }}
    {{- with $own.extraVolumeMounts }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
    {{- end }}
  {{- if or $needsTmp $reboots $own.extraVolumes }}
  volumes:
  {{- if $reboots }}
  # On a host without the units the agent must still start, to open its gate and to say what is missing.
  - name: reboot
    hostPath: {path: /run/node-warden, type: DirectoryOrCreate}
  {{- end }}
  {{- if $secret }}
  - name: fence
    secret: {secretName: {{ $secret | quote }}, defaultMode: 288} # 0440
  {{- end }}
  {{- if $needsTmp }}
  - name: fence-tmp
    emptyDir: {medium: Memory, sizeLimit: 16Mi}
  {{- end }}
  {{- with $own.extraVolumes }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
  {{- end }}
  nodeSelector:
    {{- merge (dict "kubernetes.io/os" "linux") $own.nodeSelector | toYaml | nindent 4 }}
{{- end }}
