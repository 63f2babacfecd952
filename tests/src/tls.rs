//! Certificates of a test's own authority, and hellos that no library would write.

use std::sync::Arc;

use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};

use crate::Scene;

/// A server's settings for `hosts`. The authority's certificate is `ca.pem` in [`Scene::root`].
pub fn certify(scene: &Scene, hosts: &[&str]) -> ServerConfig {
    let new = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2";
    let leaf = format!(
        "-subj /CN=server -keyout server.key -out server.pem -CA ca.pem -CAkey ca.key \
         -addext subjectAltName=DNS:{} -addext basicConstraints=CA:FALSE",
        hosts.join(",DNS:")
    );
    for rest in ["-subj /CN=ca -keyout ca.key -out ca.pem", &leaf] {
        let mut openssl = scene.command("openssl");
        openssl.current_dir(scene.root()).args(new.split(' ')).args(rest.split_whitespace());
        let made = openssl.output().unwrap();
        assert!(made.status.success(), "{made:?}");
    }
    let chain = vec![CertificateDer::from_pem_file(scene.root().join("server.pem")).unwrap()];
    let key = PrivateKeyDer::from_pem_file(scene.root().join("server.key")).unwrap();
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let config =
        ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    config.unwrap().with_no_client_auth().with_single_cert(chain, key).unwrap()
}

fn sized<const N: usize>(bytes: &[u8]) -> Vec<u8> {
    [&bytes.len().to_be_bytes()[size_of::<usize>() - N..], bytes].concat()
}

/// A client's hello with `padding` bytes before its server name, in records of at most `record` bytes.
pub fn odd_hello(name: Option<&str>, padding: usize, record: usize) -> Vec<u8> {
    let extension = |kind: u8, body: &[u8]| [&[0, kind], &sized::<2>(body)[..]].concat();
    let name =
        name.map(|it| extension(0, &sized::<2>(&[&[0], &sized::<2>(it.as_bytes())[..]].concat())));
    let extensions =
        sized::<2>(&[extension(21, &vec![0; padding]), name.unwrap_or_default()].concat());
    let body = [&[3, 3][..], &[0; 33], &sized::<2>(&[0x13, 1]), &[1, 0], &extensions].concat();
    let message = [&[1], &sized::<3>(&body)[..]].concat();
    message.chunks(record).flat_map(|it| [&[22, 3, 1][..], &sized::<2>(it)].concat()).collect()
}

pub fn hello(name: &str) -> Vec<u8> {
    odd_hello(Some(name), 0, 1 << 14)
}
