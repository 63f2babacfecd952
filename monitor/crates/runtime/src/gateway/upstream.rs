//! The gateway's own connections: through the host's proxy, and verified against the host's certificate authorities.

use std::{collections::BTreeMap, ffi::OsString, path::PathBuf, time::Duration};

use anyhow::{Context, Result};
use reqwest::{Certificate, Proxy, redirect};
use sandwatch_export::{proxy, roots};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

pub type Client = reqwest::Client;

/// What an environment says of the way out.
#[derive(Clone, PartialEq)]
pub struct Network {
    /// As DER.
    roots: Vec<Vec<u8>>,
    proxies: BTreeMap<String, String>,
}

impl Network {
    /// Reads the bundles that the harnesses themselves would go by.
    pub fn of(env: &[(OsString, OsString)]) -> Self {
        let path =
            |name: &str| env.iter().find(|(it, _)| it == name).map(|(_, it)| PathBuf::from(it));
        let mut all: Vec<_> =
            roots::of_host(path("SSL_CERT_FILE")).iter().map(|it| it.der().to_vec()).collect();
        if all.is_empty() {
            // An image made from scratch has no bundle.
            all.extend(webpki_root_certs::TLS_SERVER_ROOT_CERTS.iter().map(|it| it.to_vec()));
        }
        let extra = ["NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE"].into_iter().filter_map(path);
        all.extend(
            extra.flat_map(|it| roots::read(&it).unwrap_or_default()).map(|it| it.der().to_vec()),
        );
        let texts = env
            .iter()
            .filter_map(|(name, it)| Some((name.to_str()?.to_owned(), it.to_str()?.to_owned())));
        Self {
            roots: all,
            proxies: texts.filter(|(name, _)| name.to_lowercase().ends_with("_proxy")).collect(),
        }
    }

    /// It follows no redirect and repeats no request: those are for the sandbox's client to make.
    pub fn client(self) -> Result<Client> {
        let Self { roots, proxies } = self;
        let proxy = Proxy::custom(move |url| {
            let (found, _) =
                proxy::named_for(&url.as_str().parse().ok()?, |it| proxies.get(it).cloned())?;
            Some(if found.contains("://") { found } else { format!("http://{found}") })
        });
        let roots = roots.iter().filter_map(|it| Certificate::from_der(it).ok());
        let builder =
            Client::builder().tls_certs_only(roots).proxy(proxy).connect_timeout(CONNECT_TIMEOUT);
        let builder = builder.redirect(redirect::Policy::none()).retry(reqwest::retry::never());
        builder.build().context("can't set up the gateway's TLS: check the bundles that SSL_CERT_FILE and NODE_EXTRA_CA_CERTS name")
    }
}

/// Why a request failed, with no part of its URL, whose query may hold the key.
pub(super) fn cause(error: reqwest::Error) -> String {
    let error = anyhow::Error::new(error.without_url());
    error.root_cause().to_string()
}
