//! A subscription's delivery settings.

use clap::{Args, ValueEnum};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use verdict_node::rules::{self, Policy};

use super::{Amount, Limit, Span, set};

#[derive(Clone, Copy, Serialize, Deserialize, ToSchema, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Order {
    /// One message at a time per partition; a retry holds back its partition
    Partition,
    /// A retry holds back only its key
    Key,
    /// A retry holds back nothing
    None,
}

#[derive(Clone, Copy, Serialize, Deserialize, ToSchema, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum OnDead {
    /// Keep it as a dead letter, until it is redriven or purged
    Keep,
    /// Drop it
    Discard,
    /// Hold its place until an operator retries or dead-letters it
    Block,
}

/// In a request, what is left out keeps its value.
#[derive(Clone, Default, Serialize, Deserialize, ToSchema, Args)]
#[serde(deny_unknown_fields)]
#[command(next_help_heading = "Delivery", about = None, long_about = None)]
pub struct PolicyOptions {
    /// What a retry holds back [default: partition for a handler on topics, none for a queue]
    #[arg(long)]
    pub order: Option<Order>,
    /// The wait before the first retry, which then doubles [default: 1s]
    #[arg(long, value_name = "DURATION")]
    #[schema(value_type = Option<String>)]
    pub backoff: Option<Span>,
    /// The longest wait between retries [default: 1m]
    #[arg(long, value_name = "DURATION")]
    #[schema(value_type = Option<String>)]
    pub max_backoff: Option<Span>,
    /// How long a nacked message is retried [default: 1h, unless there is a maximum of attempts]
    #[arg(long, value_name = "DURATION")]
    #[schema(value_type = Option<String>)]
    pub retry_for: Option<Span>,
    /// Dead after this many nacks and faults, or `none` [default: none, and dead after 5 faults]
    #[arg(long, value_name = "N")]
    #[schema(value_type = Option<Amount>)]
    pub max_attempts: Option<Limit<u32>>,
    /// What becomes of a message that is rejected or out of retries [default: keep]
    #[arg(long)]
    pub on_dead: Option<OnDead>,
    /// Drop messages older than this instead of delivering them, or `none` [default: none]
    #[arg(long, value_name = "DURATION")]
    #[schema(value_type = Option<String>)]
    pub ttl: Option<Limit<Span>>,
    /// Drop the oldest messages when more than this many wait, or `none` [default: none]
    #[arg(long, value_name = "N")]
    #[schema(value_type = Option<Amount>)]
    pub max_length: Option<Limit<u64>>,
}

impl PolicyOptions {
    pub(crate) fn over(&self, mut policy: Policy) -> Policy {
        let order = self.order.map(|order| match order {
            Order::Partition => rules::Order::Partition,
            Order::Key => rules::Order::Key,
            Order::None => rules::Order::None,
        });
        let on_dead = self.on_dead.map(|on_dead| match on_dead {
            OnDead::Keep => rules::OnDead::Keep,
            OnDead::Discard => rules::OnDead::Discard,
            OnDead::Block => rules::OnDead::Block,
        });
        set(&mut policy.order, order);
        set(&mut policy.ttl, self.ttl.map(Limit::duration));
        set(&mut policy.max_length, self.max_length.map(|limit| limit.0));
        let retry = &mut policy.retry;
        set(&mut retry.backoff, self.backoff.map(|span| span.0));
        set(&mut retry.max_backoff, self.max_backoff.map(|span| span.0));
        set(&mut retry.retry_for, self.retry_for.map(|span| Some(span.0)));
        set(&mut retry.max_attempts, self.max_attempts.map(|limit| limit.0));
        set(&mut retry.on_dead, on_dead);
        policy
    }
}

impl From<Policy> for PolicyOptions {
    fn from(Policy { order, retry, ttl, max_length }: Policy) -> PolicyOptions {
        PolicyOptions {
            order: Some(match order {
                rules::Order::Partition => Order::Partition,
                rules::Order::Key => Order::Key,
                rules::Order::None => Order::None,
            }),
            backoff: Some(Span(retry.backoff)),
            max_backoff: Some(Span(retry.max_backoff)),
            retry_for: retry.time_limit().map(Span),
            max_attempts: Some(Limit(retry.max_attempts)),
            on_dead: Some(match retry.on_dead {
                rules::OnDead::Keep => OnDead::Keep,
                rules::OnDead::Discard => OnDead::Discard,
                rules::OnDead::Block => OnDead::Block,
            }),
            ttl: Limit::of(ttl),
            max_length: Some(Limit(max_length)),
        }
    }
}
