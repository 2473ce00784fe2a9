//! Acks every message. The smallest handler, and the one that benchmarks run.

wit_bindgen::generate!({ world: "handler", path: "../../../wit" });

struct AckAll;
export!(AckAll);

impl Guest for AckAll {
    fn handle(_: Message) -> Verdict {
        Verdict::Ack
    }
}
