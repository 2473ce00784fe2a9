//! Uses state and the environment, or panics. The bundled webhook example covers HTTP.

use verdict::plugin::state;

wit_bindgen::generate!({ path: "wit", generate_all });

struct Plugin;
export!(Plugin);

impl Guest for Plugin {
    fn handle(message: Message) -> Verdict {
        assert!(message.value != b"crash", "on purpose");
        let mut tally = state::get(b"tally").unwrap_or_default();
        tally.push(b'|');
        state::set(b"tally", &tally).unwrap();
        println!("{} {}", std::env::var("URL").unwrap(), tally.len());
        Verdict::Ack
    }
}
