//! The root certificates against which a receiver's certificate is verified.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use ureq::tls::{Certificate, PemItem, RootCerts, parse_pem};

const BUNDLES: &[&str] = &[
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];

pub fn load(ca_file: Option<&Path>) -> Result<RootCerts> {
    let mut roots = of_host(env::var_os("SSL_CERT_FILE").map(PathBuf::from));
    if let Some(file) = ca_file {
        roots.extend(read(file).with_context(|| format!("`ca_file` {}", file.display()))?);
    }
    // An image made from scratch has no bundle.
    Ok(if roots.is_empty() { RootCerts::WebPki } else { roots.into() })
}

/// Those of the `named` bundle, or else of the system's.
pub fn of_host(named: Option<PathBuf>) -> Vec<Certificate<'static>> {
    let mut bundles = named.into_iter().chain(BUNDLES.iter().map(PathBuf::from));
    bundles.find_map(|bundle| read(&bundle).ok()).unwrap_or_default()
}

pub fn read(file: &Path) -> Result<Vec<Certificate<'static>>> {
    ensure!(fs::metadata(file)?.is_file(), "it is not a plain file");
    let certificates: Vec<_> = parse_pem(&fs::read(file)?)
        .map_while(Result::ok)
        .filter_map(|item| if let PemItem::Certificate(it) = item { Some(it) } else { None })
        .collect();
    ensure!(!certificates.is_empty(), "it holds no certificate in PEM form");
    Ok(certificates)
}
