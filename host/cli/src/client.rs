//! A client of the HTTP API.

use std::fmt;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;
use serde::de::DeserializeOwned;
use ureq::Agent;
use ureq::http::{Method, Request};
use verdict_http::model::{Failure, VHOST_HEADER};

#[derive(Clone)]
pub struct Client {
    agent: Agent,
    url: String,
    vhost: String,
}

/// The broker answered, and the answer was no.
#[derive(Debug)]
pub struct Refusal(pub Failure);

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.error)
    }
}

impl std::error::Error for Refusal {}

/// Makes a user's text safe as one part of a path or query.
pub fn encoded(text: &str) -> impl fmt::Display {
    utf8_percent_encode(text, NON_ALPHANUMERIC)
}

/// The path of something that has a name, such as `/v1/topics/orders`.
pub fn path(kind: &str, name: &str) -> String {
    format!("/v1/{kind}/{}", encoded(name))
}

impl Client {
    pub fn new(url: &str) -> Client {
        let config = Agent::config_builder()
            .http_status_as_error(false)
            .proxy(None)
            .timeout_connect(Some(Duration::from_secs(10)))
            .build();
        let scheme = if url.contains("://") { "" } else { "http://" };
        Client {
            agent: config.into(),
            url: format!("{scheme}{}", url.trim_end_matches('/')),
            vhost: "/".into(),
        }
    }

    pub fn in_vhost(self, vhost: String) -> Client {
        Client { vhost, ..self }
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        self.exchange(Method::GET, path, "application/json", &[])
    }

    pub fn delete(&self, path: &str) -> Result<()> {
        self.exchange(Method::DELETE, path, "application/json", &[])
    }

    /// Posts no body.
    pub fn trigger<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        self.exchange(Method::POST, path, "application/json", &[])
    }

    pub fn send<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: &impl Serialize,
    ) -> Result<T> {
        self.exchange(method, path, "application/json", &serde_json::to_vec(body)?)
    }

    pub fn exchange<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        content_type: &str,
        body: &[u8],
    ) -> Result<T> {
        let url = &self.url;
        let request = Request::builder().method(method).uri(format!("{url}{path}"));
        let request = request.header("content-type", content_type);
        let request = request.header(VHOST_HEADER, encoded(&self.vhost).to_string()).body(body);
        let request = request.with_context(|| format!("{url:?} is not a usable URL"))?;
        let no_answer = |error: ureq::Error| match error {
            ureq::Error::Io(error) if error.kind() == std::io::ErrorKind::ConnectionRefused => {
                anyhow!(
                    "no broker is listening at {url}; start one with `verdict serve`, or set --url"
                )
            }
            error => anyhow!("no answer from the broker at {url}: {error}"),
        };
        let mut response = self.agent.run(request).map_err(no_answer)?;
        let answer = response.body_mut().with_config().read_to_vec().map_err(no_answer)?;

        let status = response.status();
        let strange = || format!("{url} answered {status}, but not as a Verdict broker would");
        if !status.is_success() {
            return Err(Refusal(serde_json::from_slice(&answer).with_context(strange)?).into());
        }
        serde_json::from_slice(if answer.is_empty() { b"null" } else { &answer })
            .with_context(strange)
    }
}
