//! Keeps web pages out. The API needs no log-in, so a browser must not reach it for another site:
//! neither across origins, nor through a name that was pointed at this machine.

use std::net::IpAddr;

use axum::extract::Request;
use axum::http::uri::Authority;
use axum::http::{StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;

use crate::error::{ApiError, Result};

pub async fn local_only(request: Request, next: Next) -> Result<Response> {
    let headers = request.headers();
    let text = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    let refuse = |why: &str| Err(ApiError::new(StatusCode::FORBIDDEN, "forbidden", why));
    let host = text(header::HOST);
    if host.is_some_and(|host| !names_this_machine(host)) {
        return refuse("address the broker as localhost, or by its IP address");
    }
    if text(header::ORIGIN).is_some_and(|origin| Some(origin.trim_start_matches("http://")) != host)
    {
        return refuse("pages from another origin may not use this API");
    }
    Ok(next.run(request).await)
}

fn names_this_machine(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host();
        name.eq_ignore_ascii_case("localhost")
            || name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
    })
}
