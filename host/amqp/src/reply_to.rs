//! Direct reply-to: a channel gets an address, and what is published to that is written straight to
//! it, with no queue between.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use verdict_node::rules::Name;
use verdict_node::{REPLY_QUEUE, Routed};

use crate::flow::SharedFlow;
use crate::frame;
use crate::reply::{Origin, Reply};

/// A channel, and the tag of its consumer.
type Requester = (Arc<SharedFlow>, String);

#[derive(Clone, Default)]
pub struct Addresses(Arc<Mutex<HashMap<Name, Requester>>>);

/// An address, for as long as this is kept.
pub struct Address {
    addresses: Addresses,
    pub name: Name,
    pub consumer_tag: String,
}

impl Addresses {
    pub fn open(&self, vhost: &Arc<str>, flow: Arc<SharedFlow>, consumer_tag: String) -> Address {
        let name = Name::new(vhost, &crate::session::unique_name(&format!("{REPLY_QUEUE}.")));
        self.0.lock().insert(name.clone(), (flow, consumer_tag.clone()));
        Address { addresses: self.clone(), name, consumer_tag }
    }

    pub fn is_open(&self, name: &Name) -> bool {
        self.0.lock().contains_key(name)
    }

    /// Returns whether it was delivered. A requester with `max_waiting` bytes unread gets no more.
    pub fn deliver(&self, vhost: &Arc<str>, message: &Routed<'_>, max_waiting: usize) -> bool {
        // Held throughout, so that nothing is written after the address is closed.
        let addresses = self.0.lock();
        let open = addresses.get(&Name::new(vhost, message.routing_key));
        let Some((shared, consumer)) =
            open.filter(|(shared, _)| shared.outlet.waiting_bytes() < max_waiting)
        else {
            return false;
        };
        let mut flow = shared.flow.lock();
        flow.last_tag += 1;
        let origin = Origin { exchange: message.exchange, routing_key: message.routing_key };
        shared.outlet.write(|parcel| {
            let (out, channel) = (&mut parcel.bytes, shared.channel);
            Reply::Deliver { consumer, tag: flow.last_tag, redelivered: false, origin }
                .write(channel, out);
            frame::write_content(
                out,
                channel,
                shared.outlet.frame_max,
                |out| message.properties.encode(out),
                message.body,
            );
        });
        true
    }
}

impl Drop for Address {
    fn drop(&mut self) {
        self.addresses.0.lock().remove(&self.name);
    }
}
