//! The local certificate authority, with which the hosts of upstreams are opened.

use std::{
    collections::BTreeSet,
    fs::{self, DirBuilder, File, Permissions},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, PermissionsExt},
    path::Path,
    sync::Arc,
};

use anyhow::Context;
use jiff::{Timestamp, ToSpan, civil::Date, tz::Offset};
use quick_cache::sync::Cache;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
};
use rustls::{ServerConfig, pki_types::PrivatePkcs8KeyDer};
use tempfile::NamedTempFile;

use crate::{config::provider, ledger::Identity};

pub struct Authority {
    /// Its certificate.
    pub pem: String,
    issuer: Issuer<'static, KeyPair>,
    /// By host and the day of minting, so that none is served near its end.
    leaves: Cache<(String, Date), Arc<ServerConfig>>,
}

impl Authority {
    /// In `data_dir`: the certificate that agents must trust.
    pub const FILE: &str = "ca.pem";

    /// Makes it on first use. The gate and commands may do so at the same time.
    pub fn open(data_dir: &Path) -> anyhow::Result<Self> {
        let (key, cert) = (data_dir.join("ca.key"), data_dir.join(Self::FILE));
        let open = || {
            DirBuilder::new().recursive(true).mode(0o700).create(data_dir)?;
            let turn = File::create(data_dir.join("ca.lock"))?;
            turn.lock()?;
            if !key.try_exists()? {
                let _absent = fs::remove_file(&cert);
                Identity::write_private(&key, &KeyPair::generate()?.serialize_pem())?;
            }
            let key = KeyPair::from_pem(&fs::read_to_string(&key)?).context("delete it to get a new authority")?;
            let params = own_params(&key)?;
            if !cert.try_exists()? {
                Identity::write_private(&cert, &params.self_signed(&key)?.pem())?;
            }
            anyhow::Ok(Self {
                pem: fs::read_to_string(&cert)?,
                issuer: Issuer::new(params, key),
                leaves: Cache::new(1024),
            })
        };
        open().with_context(|| format!("cannot use {}", key.display()))
    }

    /// Its certificate, with the system's roots and those in `others`, so that `passthrough` hosts still verify.
    pub fn bundle(&self, others: impl IntoIterator<Item = String>) -> String {
        let texts = others.into_iter().chain([self.pem.clone()]);
        let named = texts.flat_map(|text| pem::parse_many(text).unwrap_or_default());
        let named = named.filter(|block| block.tag() == "CERTIFICATE").map(pem::Pem::into_contents);
        let system = rustls_native_certs::load_native_certs().certs.into_iter().map(|root| root.to_vec());
        let roots: BTreeSet<_> = named.chain(system).collect();
        pem::encode_many(&roots.into_iter().map(|root| pem::Pem::new("CERTIFICATE", root)).collect::<Vec<_>>())
    }

    /// Writes the [bundle](Self::bundle) for an agent that runs as another user, and may be reading it.
    pub fn share(&self, path: &Path) -> io::Result<()> {
        let mut draft = NamedTempFile::new_in(path.parent().unwrap_or(path))?;
        draft.write_all(self.bundle([]).as_bytes())?;
        draft.as_file().set_permissions(Permissions::from_mode(0o644))?;
        Ok(draft.persist(path).map(drop)?)
    }

    /// A server for the host of an upstream, or for one whose captured client is to be told why it is refused.
    pub(super) fn server(&self, host: &str) -> anyhow::Result<Arc<ServerConfig>> {
        self.leaves.get_or_insert_with(&(host.to_owned(), today()), || {
            let (mut params, key) = (params(&[host], "Holdpoint", 7)?, KeyPair::generate()?);
            // Strict verifiers want each of these spelled out.
            params.is_ca = IsCa::ExplicitNoCa;
            params.use_authority_key_identifier_extension = true;
            params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
            params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
            let chain = vec![params.signed_by(&key, &self.issuer)?.into()];
            let builder = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
            let key = PrivatePkcs8KeyDer::from(key.serialize_der()).into();
            let mut server = builder.with_no_client_auth().with_single_cert(chain, key)?;
            server.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
            Ok(Arc::new(server))
        })
    }
}

fn own_params(key: &KeyPair) -> anyhow::Result<CertificateParams> {
    // Verifiers look an issuer up by name, so two gates' authorities must not share one.
    let name = format!("Holdpoint local CA {}", &blake3::hash(key.public_key_raw()).to_hex()[..12]);
    let mut params = params(&[], &name, 20 * 365)?;
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    Ok(params)
}

/// Valid since yesterday, for clocks that are behind.
fn params(hosts: &[&str], name: &str, days: i32) -> anyhow::Result<CertificateParams> {
    let mut params = CertificateParams::new(hosts.iter().map(ToString::to_string).collect::<Vec<_>>())?;
    params.distinguished_name.push(DnType::CommonName, name);
    let midnight = |day: Date| rcgen::date_time_ymd(day.year().into(), day.month() as u8, day.day() as u8);
    (params.not_before, params.not_after) =
        (midnight(today().yesterday()?), midnight(today().checked_add(days.days())?));
    Ok(params)
}

fn today() -> Date {
    Offset::UTC.to_datetime(Timestamp::now()).date()
}
