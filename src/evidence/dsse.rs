//! Dead Simple Signing Envelopes, which carry receipts, approvals and revocations.

use base64::{
    Engine, alphabet,
    engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig},
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{PublicKey, ReceiptError, SigningKey, json};

/// A payload and signatures over it, none of them checked yet.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "camelCase", expecting = "a DSSE envelope")]
pub struct Envelope {
    payload_type: String,
    payload: String,
    signatures: Vec<Signature>,
}

/// A payload whose signature has been checked.
#[derive(Debug)]
pub struct Opened<T> {
    pub payload: Vec<u8>,
    pub signer: T,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum EnvelopeError {
    #[error("the payload type is {found:.80?}, not {wanted:?}")]
    WrongType { found: String, wanted: &'static str },
    #[error("the envelope's {0} is not base64")]
    NotBase64(&'static str),
    #[error("the payload is over {MAX_PAYLOAD} bytes")]
    TooLarge,
    #[error("the envelope has {0} signatures, and must have 1 to {MAX_SIGNATURES}")]
    SignatureCount(usize),
    #[error("no configured key verifies the signature")]
    UnknownSigner,
    #[error("the signed payload is malformed: {0}")]
    Malformed(String),
}

/// Reads one envelope or Sigstore bundle, a JSON array of them, or JSON Lines. A bad item does not spoil the others.
pub fn parse_post(body: &[u8]) -> Result<Vec<Result<Envelope, ReceiptError>>, ReceiptError> {
    let not_json = |error: serde_json::Error| ReceiptError::NotJson(error.to_string());
    let found = json::count(body).map_err(not_json)?;
    if !(1..=MAX_PER_POST).contains(&found) {
        return Err(ReceiptError::PostSize { found, limit: MAX_PER_POST });
    }
    Ok(json::items(body).map_err(not_json)?.iter().map(|item| Envelope::from_json(item.get())).collect())
}

impl Envelope {
    pub fn sign(payload_type: &str, payload: &[u8], key: &SigningKey) -> Self {
        let sig = BASE64.encode(key.sign(&signed_bytes(payload_type, payload)));
        Self {
            payload_type: payload_type.into(),
            payload: BASE64.encode(payload),
            signatures: vec![Signature { keyid: Some(key.public().id().to_string()), sig }],
        }
    }

    pub fn payload_type(&self) -> &str {
        &self.payload_type
    }

    /// Finds the candidate whose key signed this envelope. A `keyid` only changes the order in which keys are tried.
    pub fn open<'a, T>(
        &self,
        payload_type: &'static str,
        candidates: impl IntoIterator<Item = (&'a PublicKey, T)>,
    ) -> Result<Opened<T>, EnvelopeError> {
        let payload = self.peek(payload_type)?.payload;
        if !(1..=MAX_SIGNATURES).contains(&self.signatures.len()) {
            return Err(EnvelopeError::SignatureCount(self.signatures.len()));
        }
        let message = signed_bytes(payload_type, &payload);
        let signatures =
            self.signatures.iter().map(|each| decode(&each.sig, "signature")).collect::<Result<Vec<_>, _>>()?;
        let hints: Vec<_> = self.signatures.iter().filter_map(|each| each.keyid.as_ref()?.parse().ok()).collect();
        let mut candidates: Vec<_> = candidates.into_iter().collect();
        candidates.sort_by_key(|(key, _)| !hints.contains(&key.id()));
        candidates
            .into_iter()
            .find(|(key, _)| signatures.iter().any(|signature| key.verify(&message, signature)))
            .map(|(_, signer)| Opened { payload, signer })
            .ok_or(EnvelopeError::UnknownSigner)
    }

    /// The payload, whoever has signed it. Nothing may be decided on it.
    pub fn peek(&self, payload_type: &'static str) -> Result<Opened<()>, EnvelopeError> {
        if self.payload_type != payload_type {
            return Err(EnvelopeError::WrongType { found: self.payload_type.clone(), wanted: payload_type });
        }
        if self.payload.len() / 4 * 3 > MAX_PAYLOAD + 2 {
            return Err(EnvelopeError::TooLarge);
        }
        Ok(Opened { payload: decode(&self.payload, "payload")?, signer: () })
    }

    pub(super) fn from_json(item: &str) -> Result<Self, ReceiptError> {
        let bundled = json::strict::<Bundle>(item.as_bytes()).map(|bundle| bundle.dsse_envelope);
        bundled
            .and_then(|envelope| envelope.map_or_else(|| serde_json::from_str(item), Ok))
            .map_err(|error| ReceiptError::NotEnvelope(error.to_string()))
    }
}

impl<T> Opened<T> {
    /// The payload as JSON with no repeated key.
    pub fn parse<P: DeserializeOwned>(&self) -> Result<P, EnvelopeError> {
        json::strict(&self.payload).map_err(|error| EnvelopeError::Malformed(error.to_string()))
    }
}

const MAX_PAYLOAD: usize = 1 << 20;
const MAX_SIGNATURES: usize = 4;
const MAX_PER_POST: usize = 1000;
const BASE64: GeneralPurpose = GeneralPurpose::new(
    &alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
struct Signature {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    keyid: Option<String>,
    sig: String,
}

/// What cosign writes. Only a configured key is trusted, so its certificates and log entries are not read.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "a DSSE envelope or a Sigstore bundle")]
struct Bundle {
    dsse_envelope: Option<Envelope>,
}

/// DSSE's pre-authentication encoding, which puts the payload type under the signature.
fn signed_bytes(payload_type: &str, payload: &[u8]) -> Vec<u8> {
    [format!("DSSEv1 {} {payload_type} {} ", payload_type.len(), payload.len()).as_bytes(), payload].concat()
}

/// DSSE allows both alphabets, and the `base64` command wraps its lines.
fn decode(text: &str, part: &'static str) -> Result<Vec<u8>, EnvelopeError> {
    let standard = text.replace('-', "+").replace('_', "/").replace(['\r', '\n'], "");
    BASE64.decode(standard).map_err(|_| EnvelopeError::NotBase64(part))
}
