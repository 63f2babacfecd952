//! A real kube-apiserver and its etcd, in the scene's network. It takes the bearer token `token`.

use crate::{Process, Scene, Value, built, json, wait_until};

pub struct ApiServer<'a> {
    scene: &'a Scene,
    _processes: [Process; 2],
}

impl<'a> ApiServer<'a> {
    /// For a test that runs no controllers.
    pub fn start(scene: &'a Scene) -> Self {
        Self::start_with(scene, "--disable-admission-plugins ServiceAccount")
    }

    pub fn start_with(scene: &'a Scene, options: &str) -> Self {
        scene.prepare("openssl ecparam -name prime256v1 -genkey -noout -out key");
        scene.write("tokens", "token,admin,1,system:masters\n");
        let start = |name, arguments: &str| {
            let mut command = scene.command(built(name));
            Process::start(command.args(arguments.split_whitespace()), &scene.root().join(name))
        };
        let etcd = start(
            "etcd",
            "--data-dir etcd --listen-client-urls http://127.0.0.1:2379
             --advertise-client-urls http://127.0.0.1:2379 --listen-peer-urls http://127.0.0.1:2380",
        );
        let mut server = start(
            "kube-apiserver",
            &format!("--etcd-servers http://127.0.0.1:2379 --cert-dir certificates --token-auth-file tokens
             --bind-address 127.0.0.1 --advertise-address 192.0.2.1
             --service-cluster-ip-range 198.51.100.0/24 --service-account-issuer https://example.com
             --service-account-key-file key --service-account-signing-key-file key
             --disable-admission-plugins TaintNodesByCondition --authorization-mode RBAC
             --kubelet-preferred-address-types InternalIP {options}"),
        );
        server.wait_until("the API server is ready", |_| request(scene, "/readyz", None).0 == 200);
        Self { scene, _processes: [server, etcd] }
    }

    /// Creates an object, with unknown fields as errors. Gives the status and the answer.
    pub fn create(&self, object: &Value) -> (u16, String) {
        let version = object["apiVersion"].as_str().unwrap();
        let root = if version == "v1" { "api" } else { "apis" };
        let namespace = object["metadata"]["namespace"].as_str();
        let scope = namespace.map(|name| format!("/namespaces/{name}")).unwrap_or_default();
        let kind = object["kind"].as_str().unwrap().to_lowercase();
        let route = format!("/{root}/{version}{scope}/{kind}s?fieldValidation=Strict");
        request(self.scene, &route, Some(object))
    }

    #[track_caller]
    pub fn accepts(&self, object: &Value) {
        let (status, answer) = self.create(object);
        assert_eq!(status, 201, "{answer}");
    }

    /// Defines one of the Prometheus operator's kinds.
    pub fn define(&self, kind: &str, spec: &Value) {
        let (group, plural) = ("monitoring.coreos.com", format!("{}s", kind.to_lowercase()));
        let schema = json!({"type": "object", "properties": {"spec": spec}});
        self.accepts(&json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("{plural}.{group}")},
            "spec": {
                "group": group,
                "scope": "Namespaced",
                "names": {"kind": kind, "plural": plural},
                "versions": [{"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}}],
            },
        }));
        let route = format!("/apis/{group}/v1/{plural}");
        wait_until(&route, || request(self.scene, &route, None).0 == 200);
    }
}

fn request(scene: &Scene, route: &str, body: Option<&Value>) -> (u16, String) {
    let mut curl = scene.command("curl");
    curl.args(["--silent", "--cacert", "certificates/apiserver.crt", "--oauth2-bearer", "token"]);
    // Its certificate names the address that it advertises.
    curl.args(["--connect-to", "::127.0.0.1:", "--write-out", "\n%{http_code}"]);
    if let Some(body) = body {
        curl.args(["--header", "Content-Type: application/json", "--data-raw", &body.to_string()]);
    }
    let reply = curl.arg(format!("https://192.0.2.1:6443{route}")).output().unwrap().stdout;
    let reply = String::from_utf8(reply).unwrap();
    let (answer, status) = reply.rsplit_once('\n').unwrap_or(("", "0"));
    (status.parse().unwrap(), answer.to_owned())
}
