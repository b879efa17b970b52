//! What a request shows to prove who sent it.

use std::sync::Arc;

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use http::{HeaderMap, HeaderName, header::PROXY_AUTHORIZATION};
use x509_cert::{
    certificate::{CertificateInner, Raw},
    der::{Decode, Tag, Tagged, oid::db::rfc4519 as oid},
    ext::pkix::{SubjectAltName, name::GeneralName},
};

pub const HOLDPOINT_TOKEN: HeaderName = HeaderName::from_static("holdpoint-token");

/// It has no `Debug`, so that no log can show a token.
#[derive(Clone, Default)]
pub struct Credentials {
    /// One that cannot be read is empty, and so is nobody's.
    pub tokens: Vec<Bytes>,
    /// Of a client certificate that the listener has verified.
    pub certificate: Option<Arc<CertificateNames>>,
    /// The kernel redirected its connection, so it comes from the gate's own pod.
    pub captured: bool,
}

pub struct CertificateNames {
    /// Its DNS names in lower case, URIs and mail addresses.
    pub alternative: Vec<String>,
    /// The attributes of its subject, as `CN=billing`.
    pub subject: Vec<String>,
}

impl Credentials {
    /// These, which a connection or a tunnel has shown, together with one request's.
    pub fn and(&self, headers: &HeaderMap) -> Self {
        let own = headers.get_all(HOLDPOINT_TOKEN).iter().map(|value| own_token(value.as_bytes()));
        let proxy = headers.get_all(PROXY_AUTHORIZATION).iter().map(|value| proxy_token(value.as_bytes()));
        let tokens = self.tokens.iter().cloned().chain(own).chain(proxy.map(Option::unwrap_or_default));
        Self { tokens: tokens.collect(), certificate: self.certificate.clone(), captured: self.captured }
    }
}

impl CertificateNames {
    pub const ATTRIBUTES: [&str; 7] = ["CN", "O", "OU", "C", "ST", "L", "DC"];

    pub fn read(der: &[u8]) -> Option<Self> {
        // It has been verified, so the profile is `Raw`: an authority's overlong serial number is no reason to refuse.
        let certificate = CertificateInner::<Raw>::from_der(der).ok()?.tbs_certificate;
        let listed = certificate.get::<SubjectAltName>().ok()?.map(|(_, names)| names.0).unwrap_or_default();
        let alternative = listed.iter().filter_map(|name| match name {
            // A name of one form must not pass for another, which an authority may check more strictly.
            GeneralName::DnsName(name) if !name.as_str().contains([':', '@']) => {
                Some(name.as_str().to_ascii_lowercase())
            }
            GeneralName::UniformResourceIdentifier(uri) if uri.as_str().contains(':') => Some(uri.to_string()),
            GeneralName::Rfc822Name(mail) if mail.as_str().contains('@') && !mail.as_str().contains(':') => {
                Some(mail.to_string())
            }
            _ => None,
        });
        let kinds = [oid::CN, oid::O, oid::OU, oid::C, oid::ST, oid::L, oid::DC];
        let texts = [Tag::Utf8String, Tag::PrintableString, Tag::Ia5String, Tag::NumericString];
        let attributes = certificate.subject.0.iter().flat_map(|part| part.0.iter());
        let subject = attributes.filter(|it| texts.contains(&it.value.tag())).filter_map(|attribute| {
            let kind = Self::ATTRIBUTES[kinds.iter().position(|kind| *kind == attribute.oid)?];
            Some(format!("{kind}={}", str::from_utf8(attribute.value.value()).ok()?))
        });
        Some(Self { alternative: alternative.collect(), subject: subject.collect() })
    }
}

/// A token has no space, so a `Bearer` before it can only be a habit.
fn own_token(value: &[u8]) -> Bytes {
    Bytes::copy_from_slice(after_scheme(value, "bearer ").unwrap_or(value))
}

/// In a proxy's URL, the token is the password, or the user if there is no password.
fn proxy_token(value: &[u8]) -> Option<Bytes> {
    if let Some(token) = after_scheme(value, "bearer ") {
        return Some(Bytes::copy_from_slice(token));
    }
    let mut user = Bytes::from(BASE64_STANDARD.decode(after_scheme(value, "basic ")?).ok()?);
    let password = memchr::memchr(b':', &user).map(|colon| user.split_off(colon).slice(1..));
    Some(password.filter(|password| !password.is_empty()).unwrap_or(user))
}

fn after_scheme<'a>(value: &'a [u8], scheme: &str) -> Option<&'a [u8]> {
    let (start, rest) = value.split_at_checked(scheme.len())?;
    start.eq_ignore_ascii_case(scheme.as_bytes()).then(|| rest.trim_ascii())
}
