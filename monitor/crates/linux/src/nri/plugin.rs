//! The plugin's conversation with the runtime.

use std::{
    env,
    os::{fd::AsFd, unix::net::UnixStream},
    path::Path,
    thread,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use prost::Message;

use super::{
    INDEX, Installation, SOCKET, resident,
    ttrpc::{Connection, RUNTIME_SERVICE, Received, Request},
};
use crate::sys::first_readable;

/// How often a plugin looks whether it is still installed.
pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(500);
const RECONNECT_INTERVAL: Duration = Duration::from_millis(100);
/// The bit of the event `CREATE_CONTAINER`.
const CREATE_CONTAINER: i32 = 1 << 3;
/// Long enough for a daemon's pod to start, and less than the two minutes that a kubelet allows.
const WAIT_SECONDS: &str = "90";

#[derive(Message)]
struct RegisterPluginRequest {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    index: String,
}

#[derive(Message)]
struct ConfigureResponse {
    #[prost(int32, tag = "2")]
    events: i32,
}

#[derive(Message)]
struct SynchronizeRequest {
    #[prost(bool, tag = "3")]
    more: bool,
}

#[derive(Message)]
struct SynchronizeResponse {
    #[prost(bool, tag = "2")]
    more: bool,
}

#[derive(Message)]
struct CreateContainerRequest {
    #[prost(message, optional, tag = "2")]
    container: Option<Container>,
}

#[derive(Message)]
struct Container {
    #[prost(message, optional, tag = "10")]
    hooks: Option<Hooks>,
}

#[derive(Message)]
struct CreateContainerResponse {
    #[prost(message, optional, tag = "1")]
    adjust: Option<ContainerAdjustment>,
}

#[derive(Message)]
struct ContainerAdjustment {
    #[prost(message, optional, tag = "5")]
    hooks: Option<Hooks>,
}

#[derive(Message)]
struct Hooks {
    #[prost(message, repeated, tag = "2")]
    create_runtime: Vec<Hook>,
}

#[derive(Clone, PartialEq, Message)]
struct Hook {
    #[prost(string, tag = "1")]
    path: String,
    #[prost(string, repeated, tag = "2")]
    args: Vec<String>,
}

/// Serves the runtime until the plugin is removed. `launcher` is the file that has started it.
pub fn run(launcher: &Path) -> Result<()> {
    let installation = Installation::of_launcher(launcher)?;
    if let Some(given) = env::var_os("NRI_PLUGIN_SOCKET") {
        let socket = crate::sys::inherited(given.to_string_lossy().parse()?)
            .context("NRI_PLUGIN_SOCKET is not open")?;
        return serve(socket.into(), &installation);
    }
    let _only = resident::settle(&installation)?;
    while installation.exists() {
        // The runtime may be restarting.
        if let Ok(socket) = UnixStream::connect(SOCKET) {
            let _ = serve(socket, &installation);
        }
        thread::sleep(RECONNECT_INTERVAL);
    }
    Ok(())
}

fn serve(socket: UnixStream, installation: &Installation) -> Result<()> {
    let mut connection = Connection::new(socket);
    let payload =
        RegisterPluginRequest { name: installation.name(), index: INDEX.into() }.encode_to_vec();
    let (service, method) = ("nri.pkg.api.v1alpha1.Runtime".into(), "RegisterPlugin".into());
    connection.ask(RUNTIME_SERVICE, &Request { service, method, payload })?;
    while installation.exists() {
        if first_readable(&[connection.socket.as_fd()], Some(POLL_INTERVAL))?.is_none() {
            continue;
        }
        for received in connection.read()? {
            match received {
                Received::Request(stream, request) => {
                    connection.answer(stream, answer(&request, installation)?)?;
                }
                Received::Response(response) => {
                    if let Some(status) = response.status.filter(|it| it.code != 0) {
                        bail!("the runtime has refused the plugin: {}", status.message);
                    }
                }
            }
        }
    }
    Ok(())
}

fn answer(
    Request { method, payload, .. }: &Request,
    installation: &Installation,
) -> Result<Vec<u8>> {
    Ok(match method.as_str() {
        "Configure" => ConfigureResponse { events: CREATE_CONTAINER }.encode_to_vec(),
        "Synchronize" => {
            SynchronizeResponse { more: SynchronizeRequest::decode(&payload[..])?.more }
                .encode_to_vec()
        }
        "CreateContainer" => {
            let state_dir = &*installation.state_dir.to_string_lossy();
            let args = ["sandwatch", "oci-hook", "--state-dir", state_dir, "--wait", WAIT_SECONDS];
            let hook = Hook {
                path: installation.program().to_string_lossy().into(),
                args: args.map(Into::into).into(),
            };
            // The other copy of the plugin may have been asked first.
            let present =
                CreateContainerRequest::decode(&payload[..])?.container.and_then(|it| it.hooks);
            let is_wanted = present.is_none_or(|it| !it.create_runtime.contains(&hook));
            let hooks = is_wanted.then(|| Hooks { create_runtime: vec![hook] });
            CreateContainerResponse { adjust: Some(ContainerAdjustment { hooks }) }.encode_to_vec()
        }
        _ => Vec::new(),
    })
}

#[cfg(test)]
mod tests {
    use super::{super::ttrpc::PLUGIN_SERVICE, *};

    /// The real runtime's side is in the cluster tests.
    #[test]
    fn a_container_gets_the_hook_once_and_the_plugin_ends_when_it_is_removed() {
        let folder = tempfile::tempdir().unwrap();
        let installed = Installation::new(folder.path(), Path::new("/var/lib/a b")).unwrap();
        installed.write(Path::new("/"), Path::new("/bin/true")).unwrap();
        let installation = Installation::of_launcher(&installed.launcher()).unwrap();
        let (own, plugins) = UnixStream::pair().unwrap();
        let plugin = thread::spawn(move || serve(plugins, &installation));
        let mut runtime = Connection::new(own);
        assert!(
            matches!(&runtime.read().unwrap()[..], [Received::Request(1, it)] if it.method == "RegisterPlugin")
        );

        let mut create = |create_runtime| {
            let container = Some(Container { hooks: Some(Hooks { create_runtime }) });
            let payload = CreateContainerRequest { container }.encode_to_vec();
            runtime
                .ask(
                    PLUGIN_SERVICE,
                    &Request { method: "CreateContainer".into(), payload, ..Request::default() },
                )
                .unwrap();
            let [Received::Response(response)] = &runtime.read().unwrap()[..] else {
                panic!("no answer")
            };
            let hooks = CreateContainerResponse::decode(&response.payload[..])
                .unwrap()
                .adjust
                .unwrap()
                .hooks;
            hooks.unwrap_or_default().create_runtime
        };
        // This request comes in several pieces.
        let added = create(vec![Hook { path: "/other".into(), args: vec!["a".repeat(3 * 4096)] }]);
        assert_eq!(
            (Path::new(&added[0].path), &*added[0].args[3]),
            (&*installed.program(), "/var/lib/a b")
        );
        assert_eq!(create(added), []);
        std::fs::remove_file(installed.launcher()).unwrap();
        plugin.join().unwrap().unwrap();
    }
}
