//! Validates orders, and routes each to `orders.standard` or `orders.review` by what it costs.
//!
//! verdict handler deploy router order-router.wasm --topic orders --allow-emit 'orders.*'

use std::borrow::Cow;

use serde::Deserialize;
use verdict::plugin::output::emit;
use verdict::plugin::types::Retry;

wit_bindgen::generate!({ world: "handler", path: "../../../wit" });

const REVIEW_FROM_CENTS: u64 = 100_000;

#[derive(Deserialize)]
struct Order<'a> {
    #[serde(borrow)]
    customer: Cow<'a, str>,
    items: Vec<Item>,
}

#[derive(Deserialize)]
struct Item {
    quantity: u32,
    cents: u32,
}

struct OrderRouter;
export!(OrderRouter);

impl Guest for OrderRouter {
    fn handle(message: Message) -> Verdict {
        let order: Order = match serde_json::from_slice(&message.value) {
            Ok(order) => order,
            Err(error) => return Verdict::Reject(format!("not an order: {error}")),
        };
        if order.items.is_empty() || order.items.iter().any(|item| item.quantity == 0) {
            return Verdict::Reject("an order needs items, and each needs a quantity".into());
        }
        let costs = order.items.iter().map(|item| u64::from(item.quantity) * u64::from(item.cents));
        let cents = costs.fold(0, u64::saturating_add);
        let topic = if cents < REVIEW_FROM_CENTS { "orders.standard" } else { "orders.review" };

        // The key keeps each customer's orders in one partition, and so in order.
        match emit(topic, Some(order.customer.as_bytes()), &message.value, &message.headers) {
            Ok(()) => Verdict::Ack,
            Err(reason) => Verdict::Nack(Retry { reason, after_ms: None }),
        }
    }
}
