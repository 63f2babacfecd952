//! A cluster of one node. Only the kubelet runs in the guest; the control plane needs no emulation.

use std::{
    fs,
    process::{Command, Output},
};

use sandwatch_tests::{ApiServer, Process, Scene, Value, built, json};

use crate::node::{ADDRESS, HOST, Node, installed, wait_until};

pub const AGENT_IMAGE: &str = "example.com/agent:1";
/// containerd has NRI on by default only since 2.0.
const CONTAINERD_CONFIG: &str = "version = 2
[plugins.'io.containerd.nri.v1.nri']
disable = false
[plugins.'io.containerd.grpc.v1.cri']
sandbox_image = 'example.com/agent:1'
disable_apparmor = true
cni.bin_dir = '/usr/lib/cni'
[plugins.'io.containerd.grpc.v1.cri'.containerd.runtimes.runc]
runtime_type = 'io.containerd.runc.v2'
options.SystemdCgroup = true
";
/// The first image is also the pause container's.
const BUILD_IMAGES: &str = r#"
    podman="podman --root $PWD/storage --runroot $PWD/run --tmpdir $PWD/podman --storage-driver vfs --events-backend none"
    mkdir -p agent/bin; cp /bin/busybox agent/bin; ln -s busybox agent/bin/sh
    printf 'FROM scratch\nCOPY bin /bin\nCMD ["/bin/busybox", "sleep", "100000"]\n' > agent/Containerfile
    $podman build --tag example.com/agent:1 agent
    $podman build --file "$CHECKOUT/deploy/Containerfile" --tag example.com/sandwatch:0.1.0 "$PACKAGE"
    $podman save --multi-image-archive --output payload/images.tar example.com/agent:1 example.com/sandwatch:0.1.0
"#;

pub struct Cluster<'a> {
    pub node: Node,
    scene: &'a Scene,
    _controllers: [Process; 2],
    _server: ApiServer<'a>,
}

fn kubeconfig(host: &str) -> String {
    let cluster =
        json!({"server": format!("https://{host}:6443"), "insecure-skip-tls-verify": true});
    json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "it",
        "clusters": [{"name": "it", "cluster": cluster}],
        "users": [{"name": "it", "user": {"token": "token"}}],
        "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
    })
    .to_string()
}

fn attempt(scene: &Scene, script: &str) -> Output {
    shell(scene, script).output().unwrap()
}

/// For a script outside the guest, with `kubectl` and `helm`. `$CHECKOUT` is the workspace.
fn shell(scene: &Scene, script: &str) -> Command {
    let (own, kubernetes) = (built("helm").with_file_name(""), installed("kubernetes/bin"));
    let mut shell = scene.command("sh");
    shell.env("PATH", format!("{}:{}:/usr/sbin:/usr/bin", kubernetes.display(), own.display()));
    shell.env("KUBECONFIG", scene.path("kubeconfig")).env("PACKAGE", built("package"));
    shell.env("CHECKOUT", concat!(env!("CARGO_MANIFEST_DIR"), "/..")).args(["-ec", script]);
    shell
}

impl<'a> Cluster<'a> {
    pub fn start(scene: &'a Scene) -> Self {
        scene.write("kubeconfig", kubeconfig("127.0.0.1"));
        scene.write("payload/kubeconfig", kubeconfig(HOST));
        fs::copy(installed("kubernetes/bin/kubelet"), scene.path("payload/kubelet")).unwrap();
        for folder in ["/run", "/var/lib"] {
            sandwatch_tests::mounts::empty(folder);
        }
        let images = attempt(scene, BUILD_IMAGES);
        assert!(images.status.success(), "{images:?}");
        // GKE's rule, in the form that Kubernetes' documentation gives for it.
        let class = json!({"scopeName": "PriorityClass", "operator": "In", "values": ["system-node-critical"]});
        let version = "apiserver.config.k8s.io/v1";
        let limited = json!([{"resource": "pods", "matchScopes": [class]}]);
        let quota = json!({"apiVersion": version, "kind": "ResourceQuotaConfiguration", "limitedResources": limited});
        let plugins = json!([{"name": "ResourceQuota", "configuration": quota}]);
        scene.write(
            "admission.json",
            json!({"apiVersion": version, "kind": "AdmissionConfiguration", "plugins": plugins})
                .to_string(),
        );
        let server = ApiServer::start_with(scene, "--admission-control-config-file admission.json");
        let start = |name: &str, arguments: &[&str]| {
            let mut command = scene.command(installed("kubernetes/bin").join(name));
            command.args(["--kubeconfig=kubeconfig", "--leader-elect=false", "--secure-port=0"]);
            Process::start(command.args(arguments), &scene.root().join(name))
        };
        let controllers = [
            start("kube-scheduler", &[]),
            start(
                "kube-controller-manager",
                &[
                    "--controllers=daemonset,garbagecollector,resourcequota,root-ca-cert-publisher,serviceaccount",
                    "--root-ca-file=certificates/apiserver.crt",
                ],
            ),
        ];
        let cluster =
            Self { node: Node::boot(scene), scene, _controllers: controllers, _server: server };
        cluster.configure();
        cluster.node.sh("systemctl start containerd; ctr -n k8s.io images import /mnt/images.tar");
        cluster.start_kubelet();
        cluster
    }

    pub fn reboot(&self) {
        self.node.reboot();
        self.start_kubelet();
    }

    fn configure(&self) {
        let addresses = json!({"type": "host-local", "subnet": "10.88.0.0/24", "routes": [{"dst": "0.0.0.0/0"}]});
        let bridge = json!({"type": "bridge", "bridge": "cni0", "isGateway": true, "ipMasq": true, "ipam": addresses});
        let network = json!({"cniVersion": "1.0.0", "name": "pods", "plugins": [bridge]});
        let kubelet = json!({
            "apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration", "cgroupDriver": "systemd",
            "authentication": {"anonymous": {"enabled": true}, "webhook": {"enabled": false}},
            "authorization": {"mode": "AlwaysAllow"}, "makeIPTablesUtilChains": false, "resolvConf": "",
            "localStorageCapacityIsolation": false, "syncFrequency": "10s",
        });
        self.node.write("/etc/cni/net.d/pods.conflist", &network.to_string());
        self.node.write("/etc/containerd/config.toml", CONTAINERD_CONFIG);
        self.node.write("/etc/kubelet.json", &kubelet.to_string());
    }

    /// One rule does kube-proxy's work for the API server's Service.
    fn start_kubelet(&self) {
        self.node.sh(&format!(
            "systemctl start containerd
             iptables -t nat -A PREROUTING -d 198.51.100.1 -p tcp -j DNAT --to-destination {HOST}:6443
             systemd-run --unit kubelet /mnt/kubelet --config /etc/kubelet.json --kubeconfig /mnt/kubeconfig --node-ip {ADDRESS}"
        ));
        self.wait_for("node/node-1", "Ready");
    }

    pub fn attempt(&self, script: &str) -> Output {
        eprintln!("{script}");
        attempt(self.scene, script)
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        let output = self.attempt(script);
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    pub fn apply(&self, object: &Value) {
        self.scene.write("object.json", object.to_string());
        self.sh("kubectl apply --filename object.json");
    }

    #[track_caller]
    pub fn wait_for(&self, object: &str, condition: &str) {
        let script = format!("kubectl wait {object} --for condition={condition}");
        wait_until(&script, || attempt(self.scene, &script).status.success());
    }
}
