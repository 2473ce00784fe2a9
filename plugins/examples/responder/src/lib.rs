//! Answers AMQP requests on their `reply-to`, here with the request in capitals.
//!
//! verdict handler deploy shout responder.wasm --queue requests --allow-route amq.default

use verdict::plugin::output::route;

wit_bindgen::generate!({ world: "handler", path: "../../../wit" });

struct Responder;
export!(Responder);

impl Guest for Responder {
    fn handle(Message { value, mut headers, .. }: Message) -> Verdict {
        let Some(reply_to) = headers.iter().find(|header| header.name == "amqp.reply-to") else {
            return Verdict::Reject("the request has no reply-to".into());
        };
        let reply_to = String::from_utf8_lossy(&reply_to.value).into_owned();
        let answer = String::from_utf8_lossy(&value).to_uppercase();

        headers.retain(|header| header.name == "amqp.correlation-id");
        match route("", &reply_to, answer.as_bytes(), &headers) {
            Ok(()) => Verdict::Ack,
            // Most likely its client has left and taken its queue along, so a retry would not help.
            Err(reason) => Verdict::Reject(reason),
        }
    }
}
