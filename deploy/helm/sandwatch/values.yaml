image:
  # Required: where you pushed the image of deploy/Containerfile.
  repository: ""
  # Default: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The daemon's config, as TOML, after the version, state_dir and listen that the chart sets.
# Running pods reload it. This one selects nothing.
config: |
  #[[sandboxes]]
  #namespace = "agents"
  #policy = "agents.toml"
  #tool_logs = ["/home/agent/.claude/projects"]

# Files beside the config, by name.
policies:
  agents.toml: |
    version = 1
    mode = "audit"

# Existing Secrets for sinks. Each key is the file /etc/sandwatch-secrets/SECRET/KEY.
secrets: []
# More variables, such as HTTPS_PROXY, as a container's `env` has them.
env: []

# Of /metrics, /healthz and /readyz, in the pod's own network. For IPv6, "[::]".
address: 0.0.0.0
port: 9477

# Folders of the node. The runtimes' state needs no mount: the daemon reads it through /proc/1/root.
host:
  stateDir: /var/lib/sandwatch
  # The root of cgroup v2.
  cgroup: /sys/fs/cgroup
  # Must be a mounted bpffs, or enforcement would end with the pod.
  bpf: /sys/fs/bpf
  run: /run/sandwatch
  # Where the runtime finds its NRI plugins. The daemon puts one there, which holds each selected pod until it is
  # policed. The folder must allow writing and running programs. "" for none, as on a node that has sandwatch-runc.
  nriPlugins: /opt/nri/plugins

# Lifts the policies and all isolations, and leaves the daemon running with nothing selected.
release: false

securityContext:
  runAsUser: 0
  privileged: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
    add: [BPF, DAC_OVERRIDE, KILL, NET_ADMIN, PERFMON, SETGID, SETUID, SYS_ADMIN, SYS_CHROOT, SYS_PTRACE]
  seccompProfile:
    type: RuntimeDefault
  # The runtimes' default profiles forbid pinning, and looking into other containers.
  appArmorProfile:
    type: Unconfined
  seLinuxOptions:
    type: spc_t

# No CPU limit: a throttled monitor loses events and delays the sandboxes' DNS.
resources:
  requests:
    cpu: 100m
    memory: 256Mi
  limits:
    memory: 1Gi

priorityClassName: system-node-critical
nodeSelector:
  kubernetes.io/os: linux
tolerations:
  - operator: Exists
affinity: {}
podAnnotations: {}
podLabels: {}

# These two need the Prometheus operator. `labels` are for its selectors.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
prometheusRule:
  enabled: false
  labels: {}
