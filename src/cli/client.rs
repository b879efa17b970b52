//! A blocking HTTP client, for commands that talk to a running gate.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, anyhow, bail};
use bytes::Bytes;
use http::{Request, Response, Uri};
use http_body_util::{BodyExt, Full, Limited};
use hyper_rustls::HttpsConnectorBuilder;
use hyper_util::{
    client::legacy::{self, connect::Connect},
    rt::TokioExecutor,
};
use rustls::{
    ClientConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};

use super::files::read;
use crate::config::client_tls;

/// How to reach a gate that serves TLS. Flatten it last, since its heading covers the options after it.
#[derive(Default, clap::Args)]
#[command(next_help_heading = "TLS")]
pub struct TlsArg {
    /// Trust the authorities in this PEM file instead of the system's
    #[arg(long, value_name = "FILE", env = "HOLDPOINT_TLS_CA")]
    tls_ca: Option<PathBuf>,
    /// Show this client certificate
    #[arg(long, value_name = "FILE", env = "HOLDPOINT_TLS_CERT", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The client certificate's private key
    #[arg(long, value_name = "FILE", env = "HOLDPOINT_TLS_KEY", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
}

pub struct Client {
    /// Scheme, authority and any base path, without a final slash.
    base: String,
    tls: Option<ClientConfig>,
    /// For a whole exchange.
    pub timeout: Duration,
}

impl Client {
    pub fn new(base: &str, tls: &TlsArg) -> anyhow::Result<Self> {
        let url = base.parse::<Uri>().ok().filter(|_| !base.contains(['@', '?', '#']));
        let tls = match url.as_ref().and_then(Uri::scheme_str) {
            Some("http") => None,
            Some("https") => Some(tls.load()?),
            _ => bail!("the gate's URL must look like http://127.0.0.1:8471, with no credentials or query"),
        };
        Ok(Self { base: base.trim_end_matches('/').into(), tls, timeout: Duration::from_secs(30) })
    }

    /// Sends a request whose URI is a path below the base, and reads the whole answer. No redirect is followed.
    pub fn send(&self, mut request: Request<Bytes>) -> anyhow::Result<Response<Bytes>> {
        *request.uri_mut() = format!("{}{}", self.base, request.uri()).parse()?;
        let builder = legacy::Client::builder(TokioExecutor::new());
        let exchanged = async {
            let Some(tls) = self.tls.clone() else { return exchange(builder.build_http(), request).await };
            let connector = HttpsConnectorBuilder::new().with_tls_config(tls).https_only().enable_http1().build();
            exchange(builder.build(connector), request).await
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let answer = runtime.block_on(async { tokio::time::timeout(self.timeout, exchanged).await });
        // A name look-up that hangs must not outlast the timeout.
        runtime.shutdown_background();
        let answer = answer.unwrap_or_else(|_| Err(anyhow!("{} passed", humantime::format_duration(self.timeout))));
        answer.with_context(|| format!("no answer from {}", self.base))
    }
}

impl TlsArg {
    fn load(&self) -> anyhow::Result<ClientConfig> {
        let authorities = self.tls_ca.as_deref().map(read).transpose()?;
        let builder = client_tls(authorities.as_deref()).map_err(|why| anyhow!("--tls-ca: {why}"))?;
        let (Some(cert), Some(key)) = (&self.tls_cert, &self.tls_key) else { return Ok(builder.with_no_client_auth()) };
        let chain = CertificateDer::pem_slice_iter(read(cert)?.as_bytes()).collect::<Result<_, _>>();
        let key =
            PrivateKeyDer::from_pem_slice(read(key)?.as_bytes()).ok().context("--tls-key holds no private key")?;
        builder.with_client_auth_cert(chain.context("--tls-cert")?, key).context("--tls-cert does not fit --tls-key")
    }
}

const MAX_ANSWER: usize = 256 << 20;

async fn exchange<C: Connect + Clone + Send + Sync + 'static>(
    client: legacy::Client<C, Full<Bytes>>,
    request: Request<Bytes>,
) -> anyhow::Result<Response<Bytes>> {
    let (head, body) = client.request(request.map(Full::new)).await?.into_parts();
    let body = Limited::new(body, MAX_ANSWER).collect().await.map_err(anyhow::Error::from_boxed)?;
    Ok(Response::from_parts(head, body.to_bytes()))
}
