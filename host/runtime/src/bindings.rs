//! The types of `wit/`, as the host sees them.

use wasmtime::component::{ComponentType, Lower};

pub mod handler {
    wasmtime::component::bindgen!({ world: "handler", path: "../../wit", imports: { default: trappable } });
}

pub mod assignor {
    wasmtime::component::bindgen!({ world: "assignor", path: "../../wit" });
}

/// The generated `message` owns its bytes. This one is copied into the guest straight from the log.
#[derive(Clone, Copy, ComponentType, Lower)]
#[component(record)]
pub struct BorrowedMessage<'a> {
    pub topic: &'a str,
    pub partition: u32,
    pub offset: u64,
    #[component(name = "timestamp-ms")]
    pub timestamp_ms: i64,
    pub attempt: u32,
    pub key: Option<&'a [u8]>,
    pub value: &'a [u8],
    pub tombstone: bool,
    pub headers: &'a [BorrowedHeader<'a>],
}

#[derive(ComponentType, Lower)]
#[component(record)]
pub struct BorrowedHeader<'a> {
    pub name: &'a str,
    pub value: &'a [u8],
}

impl<'a> From<verdict_node::Header<'a>> for BorrowedHeader<'a> {
    fn from(header: verdict_node::Header<'a>) -> BorrowedHeader<'a> {
        BorrowedHeader { name: header.name, value: header.value.unwrap_or_default() }
    }
}

/// It is covariant in the message's lifetime, so it can be called with any.
pub type Handle<'a> = wasmtime::component::TypedFunc<(BorrowedMessage<'a>,), (handler::Verdict,)>;
