//! Steps that use a handler's capabilities. One that is refused rejects the message.

use std::time::Duration;

use wasip2::http::outgoing_handler::handle;
use wasip2::http::types::{
    Fields, IncomingResponse, Method, OutgoingRequest, RequestOptions, Scheme,
};

use crate::verdict::plugin::types::Header;
use crate::verdict::plugin::{output, state};

pub fn take(action: &str, words: &[&str]) -> Result<(), String> {
    let bytes = |size: &str| vec![b'x'; size.parse().unwrap()];
    match (action, words) {
        ("emit", [topic, key, value, rest @ ..]) => {
            output::emit(topic, Some(key.as_bytes()), value.as_bytes(), &headers(rest))?;
        }
        ("route", [exchange, key, value, rest @ ..]) => {
            output::route(exchange, key, value.as_bytes(), &headers(rest))?;
        }
        ("set", [key, value]) => state::set(key.as_bytes(), value.as_bytes())?,
        ("delete", [key]) => state::delete(key.as_bytes()),
        // Emits the key's value, or "none".
        ("show", [key]) => {
            let value = state::get(key.as_bytes()).unwrap_or("none".into());
            output::emit("out", Some(key.as_bytes()), &value, &[])?;
        }
        // Adds one, perhaps with a sleep between reading and writing.
        ("count", [key, pause @ ..]) => {
            let before = state::get(key.as_bytes()).map_or(0, |text| number(&text));
            pause
                .iter()
                .for_each(|ms| std::thread::sleep(Duration::from_millis(ms.parse().unwrap())));
            state::set(key.as_bytes(), (before + 1).to_string().as_bytes())?;
        }
        ("flood-emits", [size]) => loop {
            output::emit("out", None, &bytes(size), &[])?;
        },
        ("flood-sets", [size]) => {
            (0..).try_for_each(|n: u64| state::set(&n.to_le_bytes(), &bytes(size)))?
        }
        ("flood-gets", _) => (0..u64::MAX).for_each(|n| drop(state::get(&n.to_le_bytes()))),
        ("fetch", [url, patience @ ..]) => {
            output::emit("out", None, &fetch(url, patience.first())?, &[])?
        }
        ("hoard-methods", [size]) => loop {
            let request = OutgoingRequest::new(Fields::new());
            request
                .set_method(&Method::Other("A".repeat(size.parse().unwrap())))
                .map_err(|()| "a bad method")?;
            std::mem::forget(request);
        },
        ("hoard", [url]) => loop {
            std::mem::forget(get(url, None)?);
        },
        _ => {}
    }
    Ok(())
}

fn number(text: &[u8]) -> u64 {
    str::from_utf8(text).unwrap().parse().unwrap()
}

fn headers(pairs: &[&str]) -> Vec<Header> {
    let pairs = pairs.iter().filter_map(|pair| pair.split_once('='));
    pairs.map(|(name, value)| Header { name: name.into(), value: value.into() }).collect()
}

fn get(url: &str, patience_ms: Option<&&str>) -> Result<IncomingResponse, String> {
    let (scheme, rest) = url.split_once("://").unwrap();
    let (authority, path) = rest.split_at(rest.find('/').unwrap());
    let request = OutgoingRequest::new(Fields::new());
    request
        .set_scheme(Some(if scheme == "http" { &Scheme::Http } else { &Scheme::Https }))
        .unwrap();
    request.set_authority(Some(authority)).map_err(|()| "a bad authority")?;
    request.set_path_with_query(Some(path)).unwrap();
    let (options, patience) =
        (RequestOptions::new(), patience_ms.map(|ms| number(ms.as_bytes()) * 1_000_000));
    options
        .set_first_byte_timeout(patience)
        .and(options.set_between_bytes_timeout(patience))
        .unwrap();

    let response = handle(request, Some(options)).map_err(|code| format!("{code:?}"))?;
    response.subscribe().block();
    response.get().unwrap().unwrap().map_err(|code| format!("{code:?}"))
}

/// The body at a URL, after any redirects.
fn fetch(url: &str, patience_ms: Option<&&str>) -> Result<Vec<u8>, String> {
    let response = get(url, patience_ms)?;
    if let Some(location) = response.headers().get("location").first() {
        return fetch(str::from_utf8(location).unwrap(), patience_ms);
    }
    let body = response.consume().unwrap();
    let (stream, mut bytes) = (body.stream().unwrap(), Vec::new());
    loop {
        match stream.blocking_read(4096) {
            Ok(more) => bytes.extend(more),
            Err(wasip2::io::streams::StreamError::Closed) => return Ok(bytes),
            Err(_) => return Err("the body was cut short".into()),
        }
    }
}
