//! Acks a message whose value is JSON, and rejects any other with the parser's complaint.

wit_bindgen::generate!({ world: "handler", path: "../../../wit" });

struct ValidateJson;
export!(ValidateJson);

impl Guest for ValidateJson {
    fn handle(message: Message) -> Verdict {
        // Skipping over a value does not check the text inside its strings, so do that first.
        match str::from_utf8(&message.value).map(serde_json::from_str::<serde::de::IgnoredAny>) {
            Ok(Ok(_)) => Verdict::Ack,
            Ok(Err(error)) => Verdict::Reject(format!("not JSON: {error}")),
            Err(error) => Verdict::Reject(format!("not JSON: {error}")),
        }
    }
}
