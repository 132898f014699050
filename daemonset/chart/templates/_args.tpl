{{/* The command lines, one argument to a line. */}}

{{- define "node-warden.commonArgs" }}
{{- with .Values.apiServer }}
--apiserver={{ . }}
{{- end }}
{{- range .Values.nodeSelectors }}
--node-selector={{ . }}
{{- end }}
--interval={{ .Values.interval }}
--log-format={{ .Values.logFormat }}
{{- if or .Values.notify.secret (ne .Values.notify.format "json") }}
--notify-format={{ .Values.notify.format }}
{{- end }}
{{- with .Values.notify.level }}
--notify-level={{ . }}
{{- end }}
{{- end }}

{{/* For whichever of the agent and the peer reports changes. */}}
{{- define "node-warden.reportArgs" }}
{{- with .Values.reports }}
--logging={{ .logging }}
{{- if not .local }}
--local=false
{{- end }}
{{- with .endpoint }}
--endpoint={{ . }}
{{- end }}
{{- if .cronjob.name }}
--cronjob={{ .cronjob.namespace }}/{{ .cronjob.name }}
{{- end }}
{{- range .ignoreKeys }}
--ignore-key={{ . }}
{{- end }}
{{- end }}
{{- end }}

{{- define "node-warden.agentArgs" }}
--pod-selector-configmap={{ include "node-warden.configMap" . }}
{{- with .Values.gate }}
--not-ready-taint-name={{ .taint }}
--gate-mode={{ .mode }}
--ready-for={{ .readyFor }}
--unready-for={{ .unreadyFor }}
--startup-timeout={{ .startupTimeout | default "off" }}
{{- range .transientTaints }}
--transient-taint={{ . }}
{{- end }}
{{- end }}
{{- with .Values.hooks }}
{{- with .asgLifecycleHook }}
--asg-lifecycle-hook={{ . }}
{{- end }}
{{- if .asgAbandonOnTimeout }}
--asg-abandon-on-timeout
{{- end }}
{{- if .startupMetrics }}
--enable-node-startup-metrics
{{- end }}
{{- with .drainOn }}
--drain-on={{ join "," . }}
{{- end }}
{{- end }}
{{- if .Values.agent.allowReboot }}
--allow-reboot
--reboot-sentinel=/run/node-warden/reboot-required
{{- end }}
{{- end }}

{{- define "node-warden.peerArgs" }}
{{- with .Values.peers }}
--peer
--leader-election-id={{ .election.id }}
--lease-duration={{ .election.leaseDuration }}
--renew-deadline={{ .election.renewDeadline }}
--retry-period={{ .election.retryPeriod }}
--out-of-service={{ .outOfService }}
--not-ready-threshold={{ .notReadyThreshold }}
--cordoned-threshold={{ .cordonedThreshold }}
--max-unhealthy={{ .maxUnhealthy }}
{{- with .failureDomain }}
--failure-domain={{ . }}
{{- end }}
--max-actions-per-minute={{ .maxActionsPerMinute }}
{{- with .maxProvenPerMinute }}
--max-proven-per-minute={{ . }}
{{- end }}
--reachability-check={{ .reachabilityCheck }}
{{- range .detachOnTimeout }}
--detach-on-timeout={{ . }}
{{- end }}
--recovery={{ .recovery }}
--liveness={{ .liveness }}
--liveness-timeout={{ .livenessTimeout }}
{{- with .deleteUnreachableAfter }}
--delete-unreachable-after={{ . }}
{{- end }}
{{- range .localVolumes.provisioners }}
--local-provisioner={{ . }}
{{- end }}
--volume-grace={{ .localVolumes.grace }}
--node-finalizer={{ .localVolumes.finalizer }}
{{- with .proof }}
{{- if .fenceSecret }}
--fence-config=/etc/node-warden/fence/fence.yaml
{{- end }}
{{- if or .fenceSecret .fenceAgents }}
--max-fence-agents={{ .maxFenceAgents | default 4 }}
{{- end }}
{{- with .fenceCommand }}
--fence-command={{ . }}
{{- end }}
{{- with .suspectAfter }}
--suspect-after={{ . }}
{{- end }}
--fence-after={{ .fenceAfter }}
{{- if .powerOn }}
--power-on
{{- end }}
{{- if .require }}
--require-proof
{{- end }}
{{- end }}
{{- with .drain }}
{{- if .enabled }}
--drain
--maintenance-lead={{ .maintenanceLead | default "1h" }}
{{- end }}
{{- range .onConditions }}
--drain-on-condition={{ . }}
{{- end }}
{{- if or .enabled .onConditions ($.Values.peers.reboots).enabled }}
--drain-timeout={{ .timeout | default "15m" }}
--max-draining={{ .maxDraining | default 1 }}
{{- end }}
{{- with .asgTerminationHook }}
--asg-termination-hook={{ . }}
{{- end }}
{{- with .loadBalancerDelay }}
--load-balancer-delay={{ . }}
{{- end }}
{{- end }}
{{- if (.reboots).enabled }}
--rolling-reboots
{{- range .reboots.windows }}
--reboot-window={{ . }}
{{- end }}
{{- range .reboots.blockingPodSelectors }}
--blocking-pod-selector={{ . }}
{{- end }}
{{- with .reboots.prometheusUrl }}
--prometheus-url={{ . }}
{{- end }}
{{- end }}
{{- with (.ec2).cluster }}
--ec2-cluster={{ . }}
{{- end }}
{{- if (.ec2).terminate }}
--ec2-terminate
{{- end }}
{{- end }}
{{- end }}

{{/* A role's command line but for extraArgs, as a YAML list. A query can have several lines, so those are added apart. */}}
{{- define "node-warden.args" }}
{{- $isPeer := eq .role "peer" }}
{{- $all := .root.Values }}
{{- $own := ternary $all.peers $all.agent $isPeer }}
{{- $lines := print
      (include (printf "node-warden.%sArgs" .role) .root)
      (ternary (include "node-warden.reportArgs" .root) "\n--logging=false" (ne $isPeer $all.reports.local))
      (include "node-warden.commonArgs" .root)
      (printf "\n--metrics-address=:%d" (int $own.port))
      (ternary "\n--dry-run" "" $own.dryRun) }}
{{- $args := splitList "\n" (trim $lines) }}
{{- if and $isPeer ($own.reboots).enabled }}
{{- range $own.reboots.blockingQueries }}
{{- $args = append $args (print "--blocking-query=" .) }}
{{- end }}
{{- end }}
{{- toYaml $args }}
{{- end }}

{{/* The same as the lines of a unit's file of variables. The unit has its own paths. */}}
{{- define "node-warden.variables" }}
{{- $values := dict "CLUSTER_NAME" (compact (list .root.Values.clusterName)) "NAMESPACE" (list .root.Release.Namespace) }}
{{- range include "node-warden.args" . | fromYamlArray }}
{{- $parts := regexSplit "=" (trimPrefix "--" .) 2 }}
{{- $name := first $parts | upper | replace "-" "_" }}
{{- $_ := set $values $name (append (get $values $name | default list) (rest $parts | first | default "true")) }}
{{- end }}
{{- range $name, $all := omit $values "FENCE_CONFIG" "REBOOT_SENTINEL" }}
{{- with $all }}
NODE_WARDEN_{{ $name }}={{ join ";" . | replace "\n" " " | quote }}
{{- end }}
{{- end }}
{{- end }}
