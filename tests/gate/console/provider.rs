//! An OpenID provider that signs in whoever it is told to, and checks the client as a real one would.

use std::{collections::HashMap, sync::Arc};

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use holdpoint::{authority::challenge, evidence::SigningKey};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::harness::{Plan, Received, Upstream};

pub const SECRET: &str = "open: sesame";

pub struct Provider {
    pub server: Upstream,
    pub state: Arc<Mutex<State>>,
}

pub struct State {
    pub signs_with: SigningKey,
    pub publishes: SigningKey,
    pub discovery: Value,
    pub userinfo: Value,
    /// Each with the request that it answers, and its claims.
    codes: HashMap<String, (Fields, Value)>,
}

pub type Fields = HashMap<String, String>;

pub fn fields(url: &str) -> Fields {
    form_urlencoded::parse(url.rsplit('?').next().unwrap().as_bytes()).into_owned().collect()
}

impl Provider {
    pub fn start() -> Self {
        let (server, key) = (Upstream::start(), SigningKey::generate());
        let at = |path| format!("{}{path}", server.url);
        let discovery = json!({
            "issuer": at("/"), "authorization_endpoint": at("/authorize?tenant=1"), "token_endpoint": at("/token/"),
            "jwks_uri": at("/keys?tenant=1"), "userinfo_endpoint": at("/me"),
        });
        let (userinfo, codes) = (json!({ "sub": "id-ann" }), HashMap::new());
        let state = Arc::new(Mutex::new(State { signs_with: key.clone(), publishes: key, discovery, userinfo, codes }));
        let shared = state.clone();
        server.always(move |request| shared.lock().answer(request));
        Self { server, state }
    }

    /// Signs a person in for the request at `url`, and gives the query that sends them back. A null drops a claim.
    pub fn authorize(&self, url: &str, person: &Value) -> String {
        assert!(url.starts_with(&format!("{}/authorize?tenant=1&", self.server.url)), "{url}");
        let (asked, now, code) = (fields(url), Timestamp::now().as_second(), rand::random::<u64>().to_string());
        assert_eq!([&asked["response_type"], &asked["code_challenge_method"]], ["code", "S256"]);
        let mut claims = json!({
            "iss": format!("{}/", self.server.url), "aud": asked["client_id"], "nonce": asked["nonce"],
            "iat": now, "auth_time": now, "exp": now + 300,
        });
        let members = claims.as_object_mut().unwrap();
        members.extend(person.as_object().unwrap().clone());
        members.retain(|_, value| !value.is_null());
        let back = format!("code={code}&state={}", asked["state"]);
        self.state.lock().codes.insert(code, (asked, claims));
        back
    }
}

impl State {
    fn answer(&mut self, request: &Received) -> Plan {
        let shown = request.headers().get("authorization").map(|it| it.to_str().unwrap());
        match request.uri().path_and_query().unwrap().as_str() {
            "/.well-known/openid-configuration" => Plan::json(&self.discovery),
            "/keys?tenant=1" => {
                let der = pem::parse(self.publishes.public().to_pem()).unwrap().into_contents();
                let x = BASE64.encode(&der[der.len() - 32..]);
                Plan::json(json!({ "keys": [{ "kty": "OKP", "crv": "Ed25519", "x": x }] }))
            }
            "/me" if shown == Some("Bearer for-userinfo") => Plan::json(&self.userinfo),
            "/token/" => self.redeem(&fields(str::from_utf8(request.body()).unwrap()), shown),
            _ => Plan::ok().status(404),
        }
    }

    fn redeem(&mut self, form: &Fields, shown: Option<&str>) -> Plan {
        let is_client = match self.discovery["token_endpoint_auth_methods_supported"].is_null() {
            true => shown == Some(&format!("Basic {}", BASE64_STANDARD.encode("console:open%3A%20sesame"))),
            false => shown.is_none() && [&form["client_id"], &form["client_secret"]] == ["console", SECRET],
        };
        let found = self.codes.remove(&form["code"]).filter(|(asked, _)| {
            asked["code_challenge"] == challenge(&form["code_verifier"])
                && asked["redirect_uri"] == form["redirect_uri"]
        });
        let Some((_, claims)) = found.filter(|_| is_client) else {
            return Plan::json(json!({ "error": "invalid_grant" })).status(400);
        };
        let signed = [json!({ "alg": "EdDSA" }), claims].map(|part| BASE64.encode(part.to_string())).join(".");
        let token = format!("{signed}.{}", BASE64.encode(self.signs_with.sign(signed.as_bytes())));
        Plan::json(json!({ "id_token": token, "access_token": "for-userinfo", "token_type": "Bearer" }))
    }
}
