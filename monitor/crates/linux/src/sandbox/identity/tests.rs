use std::{fs, os::unix::fs::symlink};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::*;

const ID: &str = "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef";
const PAUSE: &str = "ffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffffff";
const POD: &str = "/kubepods/burstable/pod11111111-2222-3333-4444-555555555555";
const POD_SLICE: &str = "/kubepods.slice/kubepods-pod11111111_2222_3333_4444_555555555555.slice";

/// A host's files. `ID` in a path or a value stands for the container's id.
struct Host(TempDir);

impl Host {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn path(&self, path: &str) -> std::path::PathBuf {
        let path =
            self.0.path().join(path.replace("/ID", &format!("/{ID}")).trim_start_matches('/'));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    fn write(&self, path: &str, content: impl std::fmt::Display) {
        fs::write(self.path(path), content.to_string()).unwrap();
    }

    fn files(&self) -> Files {
        Files::under(self.0.path()).unwrap()
    }

    /// As `container image namespace pod opaque`, or `none`.
    fn sees(&self, cgroup: &str) -> String {
        let found = find(&self.files(), Path::new("/cg"), &cgroup.replace("ID", ID));
        let Some(Identity { workload: it, opaque, .. }) = found.and_then(finish) else {
            return "none".into();
        };
        let names = [it.container, it.image, it.namespace, it.pod, opaque];
        names.map(|name| name.unwrap_or("-".into())).join(" ")
    }

    fn docker(&self, root: &str, name: &str) {
        let config = json!({"Name": name, "Config": {"Image": "img:1", "Labels": null}});
        self.write(&format!("{root}/containers/ID/config.v2.json"), config);
    }
}

fn cri(kind: &str) -> Value {
    json!({"annotations": {
        "io.kubernetes.cri.container-type": kind,
        "io.kubernetes.cri.container-name": "coder",
        "io.kubernetes.cri.image-name": "img:1",
        "io.kubernetes.cri.sandbox-id": PAUSE,
        "io.kubernetes.cri.sandbox-name": "run-7",
        "io.kubernetes.cri.sandbox-namespace": "agents",
    }})
}

fn records(name: &str, image: &str) -> Value {
    let metadata = json!({"image-name": image}).to_string();
    json!([{"id": PAUSE, "names": null}, {"id": ID, "names": [name], "metadata": metadata}])
}

#[test]
fn the_id_is_found_under_both_drivers() {
    for cgroup in [
        "/system.slice/docker-ID.scope",
        "/docker/ID",
        "/k.slice/cri-containerd-ID.scope",
        "/system.slice/containerd.service/kubepods-pod1.slice:cri-containerd:ID",
        "/k.slice/crio-ID.scope",
        "/k/crio-ID",
        "/machine.slice/libpod-ID.scope",
        "/system.slice/a.service/libpod-payload-ID",
        "/system.slice/nerdctl-ID.scope",
        "/k/kata_ID",
    ] {
        assert_eq!(names::container_id(&cgroup.replace("ID", ID)), Some(ID), "{cgroup}");
    }
    assert_eq!(names::container_id("/system.slice/runc-my-job.scope"), Some("my-job"));
    for cgroup in [
        "/k.slice/crio-conmon-ID.scope",
        "/machine.slice/libpod-conmon-ID.scope",
        "/machine.slice/libpod-ID.scope/container",
        "/libpod_parent/conmon",
        "/system.slice/docker.service",
        "/user.slice/session-3.scope",
        "/sandwatch/run-1",
        "/a/b:..",
        "/",
        POD,
        POD_SLICE,
    ] {
        assert!(!may_be_container(&cgroup.replace("ID", ID)), "{cgroup}");
    }
}

#[test]
fn a_pod_is_found_above_its_containers() {
    for pod in [POD, POD_SLICE] {
        assert_eq!(pod_cgroup(&format!("{pod}/{ID}/inner")), Some(pod));
    }
    assert_eq!(pod_cgroup("/kubepods/burstable"), None);
    assert_eq!(pod_cgroup(&POD.replace("kubepods", "other")), None);
}

#[test]
fn docker_is_read_wherever_its_data_root_is() {
    let host = Host::new();
    assert_eq!(host.sees("/docker/ID"), "none");
    host.docker("/flag", "/by-flag");
    host.write(
        "/run/containerd/io.containerd.runtime.v2.task/moby/ID/config.json",
        json!({"mounts": [{}, {"source": format!("/flag/containers/{ID}/hosts")}]}),
    );
    assert_eq!(host.sees("/docker/ID"), "by-flag img:1 - - -");
    host.docker("/var/lib/docker", "/usual");
    assert_eq!(host.sees("/docker/ID"), "usual img:1 - - -");
    host.docker("/data", "/moved");
    host.write("/data/containers/ID/hostconfig.json", json!({"Runtime": "runsc"}));
    host.write("/etc/docker/daemon.json", json!({"data-root": "/data"}));
    assert_eq!(host.sees("/system.slice/docker-ID.scope"), "moved img:1 - - gVisor");
}

#[test]
fn a_docker_name_speaks_for_kubernetes_only_in_a_pod() {
    let host = Host::new();
    host.docker("/var/lib/docker", "/k8s_coder_run-7_agents_1_0");
    assert_eq!(host.sees(&format!("{POD}/ID")), "coder img:1 agents run-7 -");
    host.docker("/var/lib/docker", "/k8s_POD_run-7_agents_1_0");
    assert_eq!(host.sees(&format!("{POD}/ID")), "none");
    assert_eq!(host.sees("/docker/ID"), "k8s_POD_run-7_agents_1_0 img:1 - - -");
}

#[test]
fn a_pause_container_counts_only_when_it_holds_the_whole_pod() {
    for state in ["/run/containerd", "/run/k3s/containerd"] {
        let host = Host::new();
        let tasks = format!("{state}/io.containerd.runtime.v2.task/k8s.io");
        host.write(&format!("{tasks}/ID/config.json"), cri("container"));
        host.write(&format!("{tasks}/{PAUSE}/config.json"), cri("sandbox"));
        let seen = || ["ID", PAUSE].map(|id| host.sees(&format!("{POD}/{id}")));
        assert_eq!(seen(), ["coder img:1 agents run-7 -", "none"]);
        host.write(&format!("{tasks}/{PAUSE}/shim-binary-path"), "/bin/containerd-shim-kata-v2");
        assert_eq!(seen(), ["coder img:1 agents run-7 Kata", "- - agents run-7 Kata"]);
    }
}

#[test]
fn a_chosen_containerd_id_must_be_in_its_own_cgroup() {
    let host = Host::new();
    let tasks = "/run/containerd/io.containerd.runtime.v2.task/default";
    let spec = json!({"linux": {"cgroupsPath": "/default/job"}});
    host.write(&format!("{tasks}/job/config.json"), spec);
    assert_eq!([host.sees("/default/job"), host.sees("/other/job")], ["job - - - -", "none"]);
    host.write(&format!("{tasks}/ID/config.json"), json!({"annotations": {"nerdctl/name": "n"}}));
    assert_eq!(host.sees("/default/ID"), "n - - - -");
}

#[test]
fn a_pod_under_cri_o_cannot_pose_as_a_pause_container() {
    let host = Host::new();
    let mut spec = cri("sandbox");
    for (key, value) in [
        ("cri-o.ContainerType", "container"),
        ("cri-o.Labels", "{}"),
        ("cri-o.ImageName", "img:2"),
        ("cri-o.SandboxID", PAUSE),
        ("container.name", "real"),
        ("pod.name", "p"),
        ("pod.namespace", "ns"),
    ] {
        spec["annotations"][format!("io.kubernetes.{key}")] = value.into();
    }
    let folder = "/run/containers/storage/overlay-containers";
    host.write(&format!("{folder}/ID/userdata/config.json"), spec);
    assert_eq!(host.sees(&format!("{POD_SLICE}/crio-ID.scope")), "real img:2 ns p -");
    assert_eq!(host.sees(&format!("{POD_SLICE}/crio-conmon-ID.scope")), "none");
    let pause = json!({"annotations": {"io.kubernetes.cri-o.RuntimeHandler": "kata-fc"}});
    host.write(&format!("{folder}/{PAUSE}/userdata/config.json"), pause);
    assert_eq!(host.sees(&format!("{POD}/crio-ID")), "real img:2 ns p Kata");
}

#[test]
fn podman_is_read_from_its_lists_and_its_names_are_tamed() {
    let host = Host::new();
    let cgroup = "/machine.slice/libpod-ID.scope";
    host.write("/etc/containers/storage.conf", "[storage]\ngraphroot = '/big'");
    let list = "/big/vfs-containers/volatile-containers.json";
    host.write(list, records("a\x1b[2J", &"x".repeat(9000)));
    assert_eq!(host.sees(cgroup), format!(r"a\u{{1b}}[2J {}… - - -", "x".repeat(MAX_NAME)));
    host.write(list, records("0123-infra", "localhost/podman-pause:5"));
    assert_eq!(host.sees(cgroup), "none");
    host.write(list, records("0123-infra", "img:1"));
    assert_eq!(host.sees(cgroup), "0123-infra img:1 - - -");
}

#[test]
fn a_user_is_believed_only_about_their_own_files() {
    let host = Host::new();
    let me = rustix::process::getuid().as_raw();
    let uid = if me == 0 { 1000 } else { me };
    host.write("/etc/passwd", format!("u:x:{uid}:1::/home/u:/bin/sh"));
    let cgroup = format!("/user.slice/user-{uid}.slice/user@{uid}.service/libpod-ID.scope");
    let roots = "/var/lib/containers/storage/overlay-containers/containers.json";
    host.write(roots, records("roots", "img:1"));
    assert_eq!(host.sees(&cgroup), "none");

    let list =
        host.path("/home/u/.local/share/containers/storage/overlay-containers/containers.json");
    rustix::fs::mkfifoat(rustix::fs::CWD, &list, rustix::fs::Mode::RWXU).unwrap();
    std::os::unix::fs::chown(&list, Some(uid), None).unwrap();
    assert_eq!(host.sees(&cgroup), "none");
    fs::remove_file(&list).unwrap();

    symlink(roots, &list).unwrap();
    assert!(host.files().owned_by(uid + 1).text(Path::new(roots)).is_none());
    std::os::unix::fs::chown(host.path(roots), Some(uid), None).unwrap();
    assert_eq!(host.sees(&cgroup), "roots img:1 - - -");
}

#[test]
fn runc_and_crun_are_found_by_the_cgroup_in_their_state() {
    let host = Host::new();
    let config = json!({"labels": ["bundle=/wrong", "bundle=/b"]});
    host.write(
        "/run/runc/a/state.json",
        json!({"cgroup_paths": {"": "/cg/x/one"}, "config": config}),
    );
    host.write("/b/config.json", cri("container"));
    host.write("/run/crun/job/status", json!({"cgroup-path": "/x/two", "bundle": "/gone"}));
    let seen = ["/x/one", "/x/two", "/x/a"].map(|cgroup| host.sees(cgroup));
    assert_eq!(seen, ["coder img:1 agents run-7 -", "job - - - -", "none"]);
}
