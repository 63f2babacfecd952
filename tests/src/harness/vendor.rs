//! A vendor's API and login service: the scripted model over TLS, under the real names, in the test's own network.

use std::{
    io::{self, Read, Write},
    net::TcpListener,
    sync::{Arc, Mutex},
    thread,
};

use rustls::{ServerConnection, StreamOwned};
use serde_json::{Value, json};

use super::model::{self, Model, Script};
use crate::{Dnsmasq, Scene, Zone, net, tls};

const ADDRESS: &str = "198.51.100.1";
/// What a refresh gives for the next one.
const FRESH_REFRESH_TOKEN: &str = "dummy-refresh-fresh";
/// An unsigned JWT that ends in 2100, with the claims that Codex reads.
pub const FRESH_TOKEN: &str = "eyJhbGciOiJub25lIn0.eyJleHAiOjQxMDI0NDQ4MDAsImh0dHBzOi8vYXBpLm9w\
    ZW5haS5jb20vYXV0aCI6eyJjaGF0Z3B0X2FjY291bnRfaWQiOiJkdW1teSIsImNoYXRncHRfcGxhbl90eXBlIjoicHJvIn19.dummy";
/// The same, which ended in 2001.
pub const STALE_TOKEN: &str = "eyJhbGciOiJub25lIn0.eyJleHAiOjEwMDAwMDAwMDAsImh0dHBzOi8vYXBpLm9w\
    ZW5haS5jb20vYXV0aCI6eyJjaGF0Z3B0X2FjY291bnRfaWQiOiJkdW1teSIsImNoYXRncHRfcGxhbl90eXBlIjoicHJvIn19.dummy";

pub struct Vendor {
    pub dns: Dnsmasq,
    service: Arc<Service>,
    _listener: Arc<TcpListener>,
}

struct Service {
    script: Arc<Script>,
    /// The head of each request, in lower case.
    heads: Mutex<Vec<String>>,
}

impl Vendor {
    /// Serves `hosts`, and has the scene's programs trust the certificate.
    pub fn serve(scene: Scene, model: &Model, hosts: &[&str]) -> (Scene, Self) {
        let tls = Arc::new(tls::certify(&scene, hosts));
        let dns = hosts.iter().fold(Zone::new(), |zone, host| zone.host(host, ADDRESS)).serve();
        let listener = Arc::new(TcpListener::bind((ADDRESS, 443)).unwrap());
        listener.set_nonblocking(true).unwrap();
        let service = Arc::new(Service { script: model.script(), heads: Mutex::default() });
        let shared = Arc::clone(&service);
        net::keep_polling(Arc::downgrade(&listener), move |listener| {
            while let Ok((stream, _)) = listener.accept() {
                let (service, tls) = (Arc::clone(&shared), Arc::clone(&tls));
                thread::spawn(move || {
                    let mut stream = StreamOwned::new(ServerConnection::new(tls).unwrap(), stream);
                    service.answer(&mut stream)?;
                    stream.conn.send_close_notify();
                    stream.flush()
                });
            }
        });
        // In the one folder of the scene that every jail has.
        let ca = scene.write(scene.root().join("tmp/ca.pem"), scene.read("../ca.pem"));
        let scene = scene.env("NODE_EXTRA_CA_CERTS", &ca).env("SSL_CERT_FILE", &ca);
        (scene, Self { dns, service, _listener: listener })
    }

    /// Whether a request came whose first line and headers hold all of `parts`, in any case.
    pub fn was_asked(&self, parts: &[&str]) -> bool {
        let heads = self.service.heads.lock().unwrap();
        heads.iter().any(|head| parts.iter().all(|part| head.contains(&part.to_lowercase())))
    }
}

impl Service {
    fn answer(&self, stream: &mut (impl Read + Write)) -> io::Result<()> {
        let (head, body) = model::read_request(&mut *stream)?;
        let (path, whole) = (model::path_in(&head), head.join("\n").to_lowercase());
        let is_websocket = whole.contains("upgrade: websocket");
        self.heads.lock().unwrap().push(whole);
        let response = match (path, document(path)) {
            // Codex then falls back to plain requests.
            _ if is_websocket => model::response("426 Upgrade Required", ""),
            (_, Some(document)) => model::response("200 OK", &document.to_string())
                .replace("text/event-stream", "application/json"),
            ("/backend-api/codex/responses", _) => self.script.answer("/v1/responses", &body)?,
            // Code Assist puts an envelope around the Gemini API.
            ("/v1internal:streamGenerateContent", _) => {
                let request = serde_json::from_str::<Value>(&body)?["request"].to_string();
                let answer = self.script.answer(path, &request)?;
                let (_, event) = answer.split_once("data: ").unwrap();
                model::response("200 OK", &format!("data: {{\"response\":{}}}\n\n", event.trim()))
            }
            _ => self.script.answer(path, &body)?,
        };
        stream.write_all(response.as_bytes())
    }
}

fn document(path: &str) -> Option<Value> {
    Some(match path {
        "/v1/oauth/token" | "/oauth/token" | "/token" => json!({
            "access_token": FRESH_TOKEN, "id_token": FRESH_TOKEN, "refresh_token": FRESH_REFRESH_TOKEN,
            "token_type": "Bearer", "expires_in": 3600, "scope": "user:inference user:profile",
        }),
        "/backend-api/wham/accounts/check" => json!({"accounts": [{
            "id": "dummy", "workspace_backend_origin": "https://chatgpt.com",
            "account_routing_override": "NO_CONSTRAINT",
        }]}),
        "/tokeninfo" => json!({"expires_in": 3600, "scope": "openid"}),
        "/v1internal:loadCodeAssist" => {
            json!({"currentTier": {"id": "standard-tier"}, "cloudaicompanionProject": "dummy"})
        }
        _ if path.starts_with("/v1internal:") && !path.ends_with("GenerateContent") => json!({}),
        "/api/hello" | "/v1/oauth/hello" => json!({}),
        _ => return None,
    })
}
