//! The listener's token and certificate. They are read anew at each use, so that they can be rotated.

use std::{fs, path::Path, sync::Arc};

use anyhow::{Context, Result, ensure};
use sandwatch_core::{config::TlsFiles, model::text::decode_file};
use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        ServerConfig,
        crypto::aws_lc_rs,
        pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    },
};

const MAX_FILE_BYTES: u64 = 256 << 10;
const MIN_TOKEN_LENGTH: usize = 16;

/// The valid tokens, as hashes, which are compared in constant time.
pub struct Tokens(Vec<blake3::Hash>);

impl Tokens {
    pub fn read(file: &Path) -> Result<Self> {
        read("token_file", file, |text| {
            let lines = text.lines().map(str::trim);
            let tokens: Vec<_> = lines.filter(|line| !line.is_empty()).collect();
            let is_sound = |token: &&str| {
                token.len() >= MIN_TOKEN_LENGTH && token.bytes().all(|it| it.is_ascii_graphic())
            };
            ensure!(
                !tokens.is_empty() && tokens.iter().all(is_sound),
                "each line is a token of at least {MIN_TOKEN_LENGTH} characters with no space; \
                 make one with `openssl rand -hex 32`"
            );
            Ok(Self(tokens.iter().map(|token| blake3::hash(token.as_bytes())).collect()))
        })
    }

    /// Whether this value of the `Authorization` header carries a valid token.
    pub fn admit(&self, authorization: &str) -> bool {
        authorization.split_once(' ').is_some_and(|(scheme, token)| {
            scheme.eq_ignore_ascii_case("bearer")
                && self.0.contains(&blake3::hash(token.trim().as_bytes()))
        })
    }
}

pub fn acceptor(files: &TlsFiles) -> Result<TlsAcceptor> {
    let chain = read("cert_file", &files.cert, |text| {
        let chain: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(text.as_bytes()).collect();
        chain.ok().filter(|it| !it.is_empty()).context("it holds no certificate in PEM form")
    })?;
    let key = read("key_file", &files.key, |text| {
        let key = PrivateKeyDer::from_pem_slice(text.as_bytes()).ok();
        key.context("it holds no unencrypted private key in PEM form")
    })?;
    let config = ServerConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, key)
        .context("`cert_file` and `key_file` can't be used together")?;
    Ok(Arc::new(config).into())
}

fn read<T>(key: &str, file: &Path, parse: impl FnOnce(&str) -> Result<T>) -> Result<T> {
    let attempt = || {
        // Opening a pipe would hang.
        let metadata = fs::metadata(file)?;
        ensure!(metadata.is_file(), "it is not a plain file");
        ensure!(metadata.len() <= MAX_FILE_BYTES, "it is over {} KiB", MAX_FILE_BYTES >> 10);
        parse(&decode_file(&fs::read(file)?).ok().context("it is not UTF-8 text")?)
    };
    attempt().with_context(|| format!("`{key}` {}", file.display()))
}
