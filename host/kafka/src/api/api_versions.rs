//! ApiVersions: what the broker serves.

use anyhow::Result;
use kafka_protocol::messages::api_versions_response::{
    ApiVersion, FinalizedFeatureKey, SupportedFeatureKey,
};
use kafka_protocol::messages::{ApiVersionsRequest, ApiVersionsResponse};

use super::{API_VERSIONS_VERSIONS, SERVED};
use crate::error::Code;
use crate::session::Session;
use crate::wire::{Body, Input};

/// The two group protocols that a Kafka cluster can have switched off.
const FEATURES: [&str; 2] = ["group.version", "share.version"];

pub fn api_versions(session: &mut Session, mut input: Input) -> Result<Body> {
    let served = SERVED.iter().map(|(key, versions)| {
        let api = ApiVersion::default().with_api_key(*key as i16);
        api.with_min_version(*versions.start()).with_max_version(*versions.end())
    });
    let answer = ApiVersionsResponse::default().with_api_keys(served.collect());
    if !API_VERSIONS_VERSIONS.contains(&session.version) {
        // Every client can read the first version, and then asks again.
        return Body::of(&answer.with_error_code(Code::UnsupportedVersion.code()), 0);
    }
    let request: ApiVersionsRequest = input.decode(session.version)?;
    session.software = request.client_software_name.to_string();

    let supported = FEATURES.map(|name| {
        SupportedFeatureKey::default()
            .with_name(name.into())
            .with_min_version(1)
            .with_max_version(1)
    });
    let finalized = FEATURES.map(|name| {
        FinalizedFeatureKey::default()
            .with_name(name.into())
            .with_min_version_level(1)
            .with_max_version_level(1)
    });
    let answer =
        answer.with_supported_features(supported.into()).with_finalized_features(finalized.into());
    Body::of(&answer.with_finalized_features_epoch(0), session.version)
}
