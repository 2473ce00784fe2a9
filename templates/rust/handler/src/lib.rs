use verdict::plugin::{output, types::Retry};

wit_bindgen::generate!({ path: "wit", generate_all });

struct Plugin;
export!(Plugin);

impl Guest for Plugin {
    fn handle(message: Message) -> Verdict {
        let text = String::from_utf8_lossy(&message.value);
        if !text.starts_with('{') {
            println!("rejecting offset {}", message.offset);
            return Verdict::Reject("not a JSON object".into());
        }
        if message.attempt == 1 && text.contains("\"flaky\"") {
            return nack("not ready yet".into());
        }
        match output::emit("processed", message.key.as_deref(), &message.value, &[]) {
            Ok(()) => Verdict::Ack,
            Err(error) => nack(error),
        }
    }
}

fn nack(reason: String) -> Verdict {
    Verdict::Nack(Retry {
        reason,
        after_ms: None,
    })
}
