//! Passkeys: an approver's signed word that a WebAuthn credential is theirs, and the assertions that it makes.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use jiff::Timestamp;
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Approver, Approvers};
use crate::{
    action::Digest,
    evidence::{Envelope, EnvelopeError, PublicKey, SigningKey},
};

/// A new credential, as the browser reports it. Bytes are in base64url.
#[derive(Clone, Debug, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Credential {
    pub id: String,
    /// A SubjectPublicKeyInfo.
    pub public_key: String,
    pub rp_id: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Enrolment {
    pub credential: Credential,
    pub label: String,
    #[schemars(with = "String")]
    pub signed_at: Timestamp,
}

/// An enrolment that one of today's approvers has signed.
pub struct Passkey {
    pub enrolment: Enrolment,
    pub approver: Approver,
    key: PublicKey,
}

/// What `navigator.credentials.get` returns, in base64url.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Assertion {
    pub credential: String,
    pub authenticator_data: String,
    pub client_data_json: String,
    pub signature: String,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum PasskeyError {
    #[error(transparent)]
    Enrolment(#[from] EnvelopeError),
    #[error("its {0} is malformed")]
    Malformed(&'static str),
    #[error("it was made for another {0}")]
    Other(&'static str),
    #[error("the authenticator did not verify its user")]
    Unverified,
    #[error("the passkey did not make it")]
    Signature,
    #[error("the passkey's counter went backwards, so it may have been copied: remove it")]
    Counter,
}

impl Credential {
    /// Reads the code that the console shows, however a terminal or a chat has wrapped it.
    pub fn from_code(code: &str) -> Result<Self, PasskeyError> {
        let json = decode(&code.split_whitespace().collect::<String>(), "code")?;
        let credential: Self = serde_json::from_slice(&json).map_err(|_| PasskeyError::Malformed("code"))?;
        credential.key().map(|_| credential)
    }

    pub fn key(&self) -> Result<PublicKey, PasskeyError> {
        const MAX_ID: usize = 1023;
        if !(1..=MAX_ID).contains(&decode(&self.id, "credential id")?.len()) {
            return Err(PasskeyError::Malformed("credential id"));
        }
        let pem = pem::encode(&pem::Pem::new("PUBLIC KEY", decode(&self.public_key, "public key")?));
        PublicKey::from_pem(&pem).map_err(|_| PasskeyError::Malformed("public key"))
    }
}

impl Enrolment {
    pub const PAYLOAD_TYPE: &str = "application/vnd.holdpoint.passkey+json";

    pub fn sign(&self, key: &SigningKey) -> Envelope {
        Envelope::sign(Self::PAYLOAD_TYPE, json!(self).to_string().as_bytes(), key)
    }
}

impl Passkey {
    pub fn verify(envelope: &Envelope, approvers: &Approvers) -> Result<Self, PasskeyError> {
        let opened = envelope.open(Enrolment::PAYLOAD_TYPE, approvers.iter().map(|it| (&it.key, it)))?;
        let enrolment: Enrolment = opened.parse()?;
        Ok(Self { key: enrolment.credential.key()?, approver: opened.signer.clone(), enrolment })
    }

    pub fn id(&self) -> Digest {
        self.key.id()
    }

    /// Checks that `assertion` is this passkey's over `statement`, and returns its counter, which was `last` before.
    pub fn check(&self, assertion: &Assertion, statement: &str, origin: &str, last: u32) -> Result<u32, PasskeyError> {
        const PRESENT_AND_VERIFIED: u8 = 0b101;
        const MAY_BE_BACKED_UP: u8 = 1 << 3;
        const BACKED_UP: u8 = 1 << 4;
        let client_json = decode(&assertion.client_data_json, "client data")?;
        let data = decode(&assertion.authenticator_data, "authenticator data")?;
        let signed = [&data, digest(&SHA256, &client_json).as_ref()].concat();
        if !self.key.verify(&signed, &decode(&assertion.signature, "signature")?) {
            return Err(PasskeyError::Signature);
        }
        let unmarked = client_json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&client_json);
        let client: ClientData =
            serde_json::from_slice(unmarked).map_err(|_| PasskeyError::Malformed("client data"))?;
        let Some((rp_id_hash, &[flags, a, b, c, d, ..])) = data.split_at_checked(32) else {
            return Err(PasskeyError::Malformed("authenticator data"));
        };
        let counter = u32::from_be_bytes([a, b, c, d]);
        Err(match () {
            () if client.r#type != "webauthn.get" => PasskeyError::Other("purpose"),
            () if client.challenge != challenge(statement) => PasskeyError::Other("challenge"),
            () if client.origin != origin || client.cross_origin || client.top_origin.is_some() => {
                PasskeyError::Other("origin")
            }
            () if rp_id_hash != digest(&SHA256, self.enrolment.credential.rp_id.as_bytes()).as_ref() => {
                PasskeyError::Other("site")
            }
            () if flags & PRESENT_AND_VERIFIED != PRESENT_AND_VERIFIED => PasskeyError::Unverified,
            () if flags & (MAY_BE_BACKED_UP | BACKED_UP) == BACKED_UP => PasskeyError::Malformed("backup state"),
            // Passkeys that sync between devices always count zero.
            () if last > 0 && counter <= last => PasskeyError::Counter,
            () => return Ok(counter),
        })
    }
}

/// What an authenticator or an identity provider signs in place of `statement`: its SHA-256, in base64url.
pub fn challenge(statement: &str) -> String {
    BASE64.encode(digest(&SHA256, statement.as_bytes()))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ClientData {
    r#type: String,
    challenge: String,
    origin: String,
    #[serde(default)]
    cross_origin: bool,
    top_origin: Option<String>,
}

fn decode(text: &str, part: &'static str) -> Result<Vec<u8>, PasskeyError> {
    BASE64.decode(text).map_err(|_| PasskeyError::Malformed(part))
}
