//! The formats that are looked for by default. Each has a fixed prefix, so that ordinary text does not fit by chance.

use super::shape::Shape::{self, Checksummed, Labelled, Pem, Putty, Token};

pub(super) struct Format {
    pub kind: &'static str,
    pub prefixes: &'static [&'static str],
    pub shape: Shape,
    /// What follows the prefix: its characters, their least and greatest number, and any further structure.
    pub class: fn(u8) -> bool,
    pub length: (isize, isize),
    pub check: fn(&[u8]) -> bool,
    /// How many of the prefixes, from the first, make a word worth masking whatever its shape.
    pub telling: usize,
}

/// Formats of one kind stand together.
pub(super) const FORMATS: &[Format] = &[
    token("1password-token", &["ops_eyJ"], base64, (200, OPEN)),
    token("age-key", &["AGE-SECRET-KEY-1"], capitals, (58, 58)),
    token("anthropic-key", &["sk-ant-"], url_safe, (40, OPEN)).with(mixed),
    token("aws-access-key", &["AKIA"], capitals, (16, 16)).telling(1),
    // Names of regions start like this too.
    token("aws-access-key", &["ASIA"], capitals, (16, 16)).with(|body| body.iter().any(u8::is_ascii_digit)),
    token("aws-secret-key", AWS_LABELS, base64, (40, 40)).with(mixed).shaped(Labelled),
    token("azure-storage-key", &["AccountKey"], base64, (86, 86)).shaped(Labelled),
    token("databricks-token", &["dapi"], hex, (32, 32)),
    token("digitalocean-token", &["dop_v1_", "doo_v1_", "dor_v1_"], hex, (64, 64)),
    token("docker-token", &["dckr_pat_", "dckr_oat_"], url_safe, (27, OPEN)).with(mixed),
    token("doppler-token", &["dp.pt."], alphanumeric, (40, 44)),
    token("github-token", &["ghp_", "gho_", "ghu_", "ghs_", "ghr_"], alphanumeric, (36, 76))
        .shaped(Checksummed)
        .telling(5),
    token("github-token", &["github_pat_"], word, (82, OPEN)).with(mixed).telling(1),
    token("gitlab-token", &["glpat-", "gldt-", "glrt-", "glptt-", "gloas-"], dotted, (20, OPEN))
        .with(unwordlike)
        .telling(1),
    token("google-api-key", &["AIza"], url_safe, (35, 35)).with(mixed).telling(1),
    token("google-oauth-secret", &["GOCSPX-"], url_safe, (28, 28)).with(mixed),
    token("google-oauth-token", &["ya29."], dotted, (50, OPEN)).with(mixed),
    token("grafana-token", &["glsa_"], word, (41, 41)).with(|body| body[32] == b'_'),
    token("huggingface-token", &["hf_"], letter, (34, 34)).with(|body| count(body, u8::is_ascii_uppercase) > 7),
    token("linear-key", &["lin_api_"], alphanumeric, (40, 40)),
    token("npm-token", &["npm_"], alphanumeric, (36, 36)).shaped(Checksummed).telling(1),
    token("openai-key", &["sk-proj-", "sk-svcacct-", "sk-admin-"], url_safe, (40, OPEN)).with(mixed),
    // The older keys have the vendor's name, in base64, in their middle.
    token("openai-key", &["sk-"], alphanumeric, (48, 48)).with(|body| body[20..].starts_with(b"T3BlbkFJ")).telling(1),
    token("postman-key", &["PMAK-"], url_safe, (59, 59)).with(|body| body[24] == b'-'),
    token("private-key", &["-BEGIN"], base64, (60, OPEN)).shaped(Pem),
    token("private-key", &["Private-Lines:"], base64, (40, OPEN)).shaped(Putty),
    token("pulumi-token", &["pul-"], hex, (40, 40)),
    // A macaroon that names the index.
    token("pypi-token", &["pypi-AgEIcHlwaS5vcmc"], url_safe, (50, OPEN)),
    token("rubygems-key", &["rubygems_"], hex, (48, 48)),
    token("sendgrid-key", &["SG."], dotted, (66, 67)).with(|body| body[22] == b'.'),
    token("sentry-token", &["sntryu_"], hex, (64, 64)),
    token("shopify-token", &["shpat_", "shpca_", "shppa_", "shpss_"], hex, (32, 32)),
    token("slack-token", &["xoxb-", "xoxp-", "xoxa-", "xoxs-", "xoxe-", "xapp-"], url_safe, (28, OPEN))
        .with(numbered)
        .telling(4),
    token("slack-webhook", &["hooks.slack.com/services/"], base64, (40, 60)).with(|body| body[0] == b'T'),
    token("stripe-key", &["sk_live_", "rk_live_"], alphanumeric, (20, OPEN)).telling(2),
    token("stripe-test-key", &["sk_test_", "rk_test_"], alphanumeric, (24, OPEN)).with(mixed).telling(2),
    token("stripe-webhook-secret", &["whsec_"], base64, (32, OPEN)).with(unwordlike).telling(1),
    token("vault-token", &["hvs.", "hvb."], url_safe, (90, OPEN)).with(mixed),
];

const OPEN: isize = isize::MAX;

const AWS_LABELS: &[&str] = &["ret_access_key", "RET_ACCESS_KEY", "retAccessKey"];

const fn token(
    kind: &'static str,
    prefixes: &'static [&'static str],
    class: fn(u8) -> bool,
    length: (isize, isize),
) -> Format {
    Format { kind, prefixes, shape: Token, class, length, check: |_| true, telling: 0 }
}

impl Format {
    const fn with(self, check: fn(&[u8]) -> bool) -> Self {
        Self { check, ..self }
    }

    const fn telling(self, telling: usize) -> Self {
        Self { telling, ..self }
    }

    const fn shaped(self, shape: Shape) -> Self {
        Self { shape, ..self }
    }
}

fn alphanumeric(byte: u8) -> bool {
    byte.is_ascii_alphanumeric()
}

fn letter(byte: u8) -> bool {
    byte.is_ascii_alphabetic()
}

fn capitals(byte: u8) -> bool {
    byte.is_ascii_uppercase() || byte.is_ascii_digit()
}

fn hex(byte: u8) -> bool {
    byte.is_ascii_hexdigit()
}

fn word(byte: u8) -> bool {
    alphanumeric(byte) || byte == b'_'
}

fn url_safe(byte: u8) -> bool {
    word(byte) || byte == b'-'
}

fn dotted(byte: u8) -> bool {
    url_safe(byte) || byte == b'.'
}

fn base64(byte: u8) -> bool {
    alphanumeric(byte) || byte == b'+' || byte == b'/'
}

fn count(body: &[u8], fits: fn(&u8) -> bool) -> usize {
    body.iter().filter(|byte| fits(byte)).count()
}

/// Has both letter cases, which words joined by hyphens seldom do.
fn mixed(body: &[u8]) -> bool {
    body.iter().any(u8::is_ascii_uppercase) && body.iter().any(u8::is_ascii_lowercase)
}

fn unwordlike(body: &[u8]) -> bool {
    mixed(body) || count(body, u8::is_ascii_digit) > 5
}

/// Numbers and hyphens first, and a long secret last.
fn numbered(body: &[u8]) -> bool {
    body[0].is_ascii_digit() && body.split(|&byte| byte == b'-').skip(1).any(|part| part.len() >= 16)
}
