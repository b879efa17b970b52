//! Fetching an identity provider's public keys.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Method, header};

use super::request::{failed, read, send};
use crate::{
    authority::KeySet,
    config::{Credential, TokenFile},
    upstream::Route,
};

pub async fn fetch_keys(route: &Route, token: Option<&TokenFile>) -> Result<KeySet, String> {
    const PATIENCE: Duration = Duration::from_secs(5);
    const MAX: usize = 1 << 20;
    let mut headers = HeaderMap::new();
    if let Some(file) = token {
        let tokens = file.tokens().map_err(|why| format!("cannot read `token_file`: {why}"))?;
        headers.insert(header::AUTHORIZATION, Credential::header("Bearer ", &tokens[0])?);
    }
    let fetch = async {
        match send(route, Method::GET, "/", headers, Bytes::new()).await? {
            response if response.status().is_success() => read(response.into_body(), MAX).await,
            response => Err(failed(format!("its server answered {}", response.status()))),
        }
    };
    let text = tokio::time::timeout(PATIENCE, fetch).await.map_err(|_| "its server gave no answer in time")?;
    KeySet::parse(&text.map_err(|why| why.to_string())?)
}
