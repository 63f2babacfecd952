//! Reads the files that hold secrets, anew for each request, so that they can be rotated.

use std::{fs, path::Path};

use anyhow::{Context, Result, anyhow, ensure};
use sandwatch_core::{
    config::sink::{Address, SinkConfig, Url},
    model::text,
};
use ureq::http::{HeaderMap, HeaderName, HeaderValue, Uri, header};

const MAX_BYTES: u64 = 32 << 10;

pub fn url(address: &Address) -> Result<Uri> {
    match address {
        Address::Url(url) => Ok(url.expose().clone()),
        Address::File(file) => read("url_file", file, |text| {
            Ok(Url::parse(text.trim()).map_err(|problem| anyhow!(problem))?.expose().clone())
        }),
    }
}

pub fn headers(sink: &SinkConfig) -> Result<HeaderMap> {
    let listed = sink.headers_file.as_ref().map(|file| read("headers_file", file, header_lines));
    let mut headers = listed.transpose()?.unwrap_or_default();
    if let Some(file) = &sink.bearer_token_file {
        let token = read("bearer_token_file", file, |text| {
            value(&format!("Bearer {}", text.trim())).context("a token is one line of text")
        })?;
        headers.insert(header::AUTHORIZATION, token);
    }
    Ok(headers)
}

fn header_lines(text: &str) -> Result<HeaderMap> {
    let mut headers = HeaderMap::new();
    for (line, number) in text.lines().map(str::trim).zip(1..) {
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        let (name, value) = line
            .split_once(':')
            .and_then(|(name, text)| Some((name.parse::<HeaderName>().ok()?, value(text.trim())?)))
            .with_context(|| format!("line {number} is not of the form `Name: value`"))?;
        ensure!(
            name != header::CONTENT_LENGTH && name != header::TRANSFER_ENCODING,
            "line {number}: {name} can't be set; remove it"
        );
        headers.append(name, value);
    }
    Ok(headers)
}

fn value(text: &str) -> Option<HeaderValue> {
    let mut value = HeaderValue::from_str(text).ok()?;
    value.set_sensitive(true);
    Some(value)
}

fn read<T>(key: &str, file: &Path, parse: impl FnOnce(&str) -> Result<T>) -> Result<T> {
    let attempt = || {
        // Opening a pipe would hang.
        let metadata = fs::metadata(file)?;
        ensure!(metadata.is_file(), "it is not a plain file");
        ensure!(metadata.len() <= MAX_BYTES, "it is over {} KiB", MAX_BYTES >> 10);
        let bytes = fs::read(file)?;
        let text = text::decode_file(&bytes).ok().context("it is not UTF-8 text")?;
        ensure!(!text.trim().is_empty(), "it is empty");
        parse(&text)
    };
    attempt().with_context(|| format!("`{key}` {}", file.display()))
}
