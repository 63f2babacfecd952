//! Reads and decompresses a request's body, within its sender's budget.

use std::io::Write;

use flate2::write::MultiGzDecoder;
use http_body_util::BodyExt;
use hyper::{
    HeaderMap,
    body::{Body, Buf, Incoming},
    header::CONTENT_ENCODING,
};
use tokio::{task::coop::consume_budget, time::timeout};

use super::{MAX_BODY, Reply, TIMEOUT, budget::Charge};

/// A body of up to this many bytes is not charged for, so a hook's call never waits for large posts.
pub const MAX_FREE_BODY: usize = 64 << 10;

pub fn is_gzip(headers: &HeaderMap) -> Result<bool, Reply> {
    match headers.get(CONTENT_ENCODING).map(|it| it.as_bytes().to_ascii_lowercase()).as_deref() {
        None | Some(b"identity") => Ok(false),
        Some(b"gzip") => Ok(true),
        Some(_) => Err(Reply::text(415, "the only Content-Encoding is gzip")),
    }
}

/// The `Content-Length`, which a chunked body lacks.
pub fn declared_length(body: &Incoming) -> Option<usize> {
    body.size_hint().exact().map(|length| usize::try_from(length).unwrap_or(usize::MAX))
}

pub fn check_length(length: usize) -> Result<(), Reply> {
    if length > MAX_BODY { Err(Reply::text(413, "a body is at most 16 MiB")) } else { Ok(()) }
}

/// The error is the reply to send.
pub async fn read(
    body: &mut Incoming,
    is_gzip: bool,
    charge: &mut Charge,
) -> Result<Vec<u8>, Reply> {
    let invalid = || Reply::text(400, "the body is not valid gzip");
    let max_length = declared_length(body).filter(|_| !is_gzip).unwrap_or(MAX_BODY);
    let (mut plain, mut decoder, mut received) = (Vec::new(), None, 0);
    let reading = async {
        while let Some(frame) = body.frame().await {
            let frame = frame.map_err(|_| Reply::text(400, "the body was cut short"))?;
            let mut data = frame.into_data().unwrap_or_default();
            received += data.len();
            check_length(received)?;
            if is_gzip || received > MAX_FREE_BODY {
                charge.reserve(max_length).await;
            }
            if !is_gzip {
                plain.extend_from_slice(&data);
                continue;
            }
            let decoder = decoder.get_or_insert_with(|| MultiGzDecoder::new(Vec::new()));
            while !data.is_empty() {
                data.advance(decoder.write(&data).ok().filter(|it| *it > 0).ok_or_else(invalid)?);
                check_length(decoder.get_ref().len())?;
                // One write inflates only a little, and this thread serves other sandboxes too.
                consume_budget().await;
            }
        }
        Ok::<_, Reply>(())
    };
    timeout(TIMEOUT, reading).await.map_err(|_| Reply::text(408, "the body took too long"))??;
    if is_gzip {
        plain = decoder.and_then(|it| it.finish().ok()).ok_or_else(invalid)?;
    }
    check_length(plain.len()).map(|()| plain)
}
