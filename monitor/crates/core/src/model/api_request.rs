//! A request that a process made through the gateway.

use serde::{Deserialize, Serialize};

use super::{Connect, INGEST_ADDRESS, NamedIn, Proto, Verdict, named};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ApiRequest {
    pub method: String,
    /// The path at the API, with no query.
    pub path: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub objection: Option<Objection>,
}

named! {
    /// Why the gateway refuses a request, or would.
    Objection {
        NoSuchApi = "no_such_api",
        HarnessOnly = "harness_only",
        NotAllowed = "not_allowed",
        OddRequest = "odd_request",
        DeniedHost = "denied_host",
        Isolated = "isolated",
    }
}

impl Objection {
    /// For the client and for an alert.
    pub fn explanation(self) -> &'static str {
        match self {
            Self::NoSuchApi => "no [[apis]] entry has that URL",
            Self::HarnessOnly => {
                "that API is for the harness alone; a tool needs an [[apis]] entry with for = \"tools\""
            }
            Self::NotAllowed => {
                "the `allow` of that [[apis]] entry does not have that method and path"
            }
            Self::OddRequest => {
                "the server might take it for another method or path, as with `..` or a `_method` field"
            }
            Self::DeniedHost => "[egress] deny has that host",
            Self::Isolated => "the sandbox is isolated",
        }
    }

    /// Whether an audit lets the request pass.
    pub fn is_waived_by_audit(self) -> bool {
        matches!(self, Self::HarnessOnly | Self::NotAllowed | Self::DeniedHost)
    }
}

impl ApiRequest {
    /// Its event, in which the gateway is a proxy that was asked for `host`.
    pub fn to(self, host: String, port: Option<u16>, verdict: Verdict) -> Connect {
        Connect {
            domain: Some(host),
            named_in: Some(NamedIn::Http),
            proxy: Some(format!("{INGEST_ADDRESS}:80")),
            request: Some(self.into()),
            ..Connect::plain(Proto::Tcp, INGEST_ADDRESS.to_string(), port, verdict)
        }
    }
}
