//! Posts each message to `URL`, with `TOKEN` as a bearer token if that is set. With `ONCE_PER_KEY`
//! set, it skips a message whose key it has already delivered.
//!
//! verdict handler deploy hooks webhook.wasm --topic events --order key --from latest \
//!   --env URL=https://api.example.com/hooks --env TOKEN --allow-http api.example.com

use std::env;
use std::time::{Duration, SystemTime};

use verdict::plugin::state;
use verdict::plugin::types::Retry;
use wstd::http::{Body, Client, Request, Response};

wit_bindgen::generate!({ world: "handler", path: "../../../wit" });

struct Webhook;
export!(Webhook);

impl Guest for Webhook {
    fn handle(message: Message) -> Verdict {
        if let Some(key) = message.key.as_deref().filter(|_| env::var("ONCE_PER_KEY").is_ok()) {
            if state::get(key).is_some() {
                return Verdict::Ack;
            }
            // This is kept only if the call acks.
            if let Err(reason) = state::set(key, b"") {
                return nack(reason, None);
            }
        }
        let response = match wstd::runtime::block_on(post(message)) {
            Ok(response) => response,
            Err(error) => return nack(format!("no answer: {error:#}"), None),
        };
        let reason = format!("the endpoint answered {}", response.status());
        match response.status().as_u16() {
            200..300 => Verdict::Ack,
            429 | 500.. => nack(reason, retry_after(&response)),
            400.. => Verdict::Reject(reason),
            // A redirect means that URL is out of date, which a redeploy can mend.
            _ => nack(reason, None),
        }
    }
}

async fn post(
    Message { topic, partition, offset, value, .. }: Message,
) -> wstd::http::Result<Response<Body>> {
    // A crash can repeat a request, and this lets the endpoint tell. It is the same on every retry.
    let mut request = Request::post(env::var("URL").expect("URL is set"))
        .header("content-type", "application/json")
        .header("content-length", value.len())
        .header("idempotency-key", format!("{topic}-{partition}-{offset}"));
    if let Ok(token) = env::var("TOKEN") {
        request = request.header("authorization", format!("Bearer {token}"));
    }
    Client::new().send(request.body(value)?).await
}

/// It is a number of seconds, or a date.
fn retry_after(response: &Response<Body>) -> Option<Duration> {
    let text = response.headers().get("retry-after")?.to_str().ok()?;
    let until = || httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok();
    text.parse().ok().map(Duration::from_secs).or_else(until)
}

fn nack(reason: String, after: Option<Duration>) -> Verdict {
    let after_ms = after.map(|after| after.as_millis().try_into().unwrap_or(u32::MAX));
    Verdict::Nack(Retry { reason, after_ms })
}
