//! Makes one HTTP request. Its result is safe to log: it holds no URL, header or response body.

pub mod proxy;
pub mod roots;
mod secrets;

use std::{borrow::Cow, path::Path, sync::Arc, time::Duration};

use anyhow::{Result, anyhow};
use sandwatch_core::{
    config::sink::{Address, SinkConfig},
    model::text::printable,
};
use ureq::{
    Agent, Error,
    http::{HeaderValue, Request, Response, StatusCode, Uri, header},
    tls::TlsConfig,
};

use super::{
    kinds::{self, Body, Format, otlp},
    queue::Outcome,
};

const TIMEOUT: Duration = Duration::from_secs(15);
const MAX_RETRY_AFTER: Duration = Duration::from_mins(15);
const MAX_REPLY_BYTES: u64 = 64 << 10;

/// One URL of a sink.
pub struct Route {
    pub sink: SinkConfig,
    pub address: Address,
    pub state_dir: Arc<Path>,
}

impl Route {
    pub fn format(&self) -> &'static Format {
        kinds::format(self.sink.kind)
    }
}

pub struct Reply {
    pub outcome: Outcome,
    pub problem: Option<String>,
    pub retry_after: Option<Duration>,
    /// How many records of an accepted request the receiver has thrown away.
    pub rejected: u64,
}

impl Reply {
    pub fn failure(outcome: Outcome, problem: String) -> Self {
        Self { outcome, problem: Some(problem), retry_after: None, rejected: 0 }
    }
}

#[derive(Default)]
pub struct Client {
    /// Dropped when a connection fails, so that a renewed `ca_file` is read.
    agent: Option<(Uri, Agent)>,
}

impl Client {
    pub fn check(sink: &SinkConfig, address: &Address) -> Result<()> {
        secrets::headers(sink)?;
        agent(sink, &secrets::url(address)?).map(drop)
    }

    /// `key` is the idempotency key, the same in every retry of a message.
    pub fn post(&mut self, route: &Route, key: Option<&str>, body: &Body) -> Reply {
        let (content_type, bytes) = match body {
            Body::Json(json) => ("application/json", Cow::from(json.to_string().into_bytes())),
            Body::Otlp(bytes) => ("application/x-protobuf", Cow::from(bytes)),
        };
        let mut attempt = || -> Result<_> {
            let uri = with_path(secrets::url(&route.address)?, route.format().path)?;
            let agent = match self.agent.take() {
                Some((known, agent)) if known == uri => agent,
                _ => agent(&route.sink, &uri)?,
            };
            let mut request = Request::new(&*bytes);
            (*request.method_mut(), *request.uri_mut()) = (ureq::http::Method::POST, uri.clone());
            let headers = request.headers_mut();
            headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
            if let Some(key) = key.and_then(|key| HeaderValue::from_str(key).ok()) {
                headers.insert("idempotency-key", key);
            }
            headers.extend(secrets::headers(&route.sink)?);
            let mut response = agent.run(request).map_err(|error| anyhow!(describe(&error)))?;
            // Only a reply that is read to its end leaves the connection fit for the next request.
            let answer = response.body_mut().with_config().limit(MAX_REPLY_BYTES).read_to_vec();
            self.agent = Some((uri, agent));
            let answer = answer
                .ok()
                .filter(|_| matches!(body, Body::Otlp(_)) && response.status().is_success());
            Ok(Reply {
                rejected: answer.as_deref().map_or(0, otlp::rejected),
                ..classify(&response)
            })
        };
        attempt().unwrap_or_else(|error| Reply::failure(Outcome::Unavailable, format!("{error:#}")))
    }
}

fn agent(sink: &SinkConfig, uri: &Uri) -> Result<Agent> {
    let roots = roots::load(sink.ca_file.as_deref())?;
    let config = Agent::config_builder()
        .proxy(proxy::choose(&sink.proxy, uri, |name| std::env::var(name).ok())?)
        .tls_config(TlsConfig::builder().root_certs(roots).build())
        .timeout_global(Some(TIMEOUT))
        .http_status_as_error(false)
        // A redirect would take the headers to another host, or turn the POST into a GET that succeeds.
        .max_redirects(0)
        .user_agent(concat!("sandwatch/", env!("CARGO_PKG_VERSION")));
    Ok(config.build().into())
}

pub fn with_path(uri: Uri, path: &str) -> Result<Uri> {
    if path.is_empty() {
        return Ok(uri);
    }
    let base = uri.path().trim_end_matches('/').trim_end_matches(path);
    let query = uri.query().map(|query| format!("?{query}")).unwrap_or_default();
    let whole = format!("{base}{path}{query}").parse()?;
    let mut parts = uri.into_parts();
    parts.path_and_query = Some(whole);
    Ok(Uri::from_parts(parts)?)
}

fn classify<T>(response: &Response<T>) -> Reply {
    let status = response.status();
    let outcome = match status.as_u16() {
        200..300 => {
            return Reply {
                outcome: Outcome::Accepted,
                problem: None,
                retry_after: None,
                rejected: 0,
            };
        }
        400 | 413 | 422 => Outcome::Invalid,
        408 | 425 | 429 | 502..=504 => Outcome::Unavailable,
        500.. => Outcome::Failed,
        _ => Outcome::Refused,
    };
    let advice = match status {
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => " (check the token)",
        StatusCode::NOT_FOUND | StatusCode::GONE => " (check the URL)",
        _ if status.is_redirection() => " (give the URL that it redirects to)",
        _ => "",
    };
    let asked = response.headers().get(header::RETRY_AFTER).and_then(|value| value.to_str().ok());
    Reply {
        outcome,
        problem: Some(format!("the receiver answered {status}{advice}")),
        retry_after: asked.and_then(retry_after),
        rejected: 0,
    }
}

/// Parses a `Retry-After` header, which holds seconds or a date.
pub fn retry_after(text: &str) -> Option<Duration> {
    let span = text.parse().map(Duration::from_secs).ok().or_else(|| {
        let date = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text).ok()?;
        date.duration_since(jiff::Timestamp::now()).try_into().ok()
    })?;
    Some(span.min(MAX_RETRY_AFTER))
}

/// Words an error without the URL, which may be a secret. Some messages of ureq and rustls would quote it.
fn describe(error: &Error) -> String {
    let tls = |text: String| match text.strip_prefix("invalid peer certificate: ") {
        Some("UnknownIssuer") => "its certificate is from an unknown CA (set `ca_file`)".into(),
        Some(why) if why.contains("not valid for name") => {
            "its certificate is for another name".into()
        }
        _ => printable(&text, 200),
    };
    match error {
        Error::Io(error) => format!("can't reach the receiver: {}", tls(error.to_string())),
        Error::Rustls(error) => format!("can't reach the receiver: {}", tls(error.to_string())),
        Error::Timeout(_) => format!("no answer in {} s", TIMEOUT.as_secs()),
        Error::HostNotFound => "the host's name has no address".into(),
        Error::ConnectionFailed => "can't connect to the receiver".into(),
        Error::ConnectProxyFailed(why) => format!("the proxy refused: {}", printable(why, 80)),
        Error::Protocol(_) | Error::LargeResponseHeader(..) => {
            "the answer is not HTTP (check the URL's scheme and port)".into()
        }
        _ => "the request could not be made (check the URL and the headers)".into(),
    }
}
