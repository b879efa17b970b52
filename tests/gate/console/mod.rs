//! The console over plain HTTP, with an authenticator in software. `tests/interop` has the real browser.

mod grounds;
mod kept;
mod pages;
mod passkeys;
mod provider;
mod replicas;
mod spent;
mod teams;

use regex::Regex;
use serde_json::{Value, json};

use crate::harness::{Call, Gate, Reply};

const HOLD: &str = "rules: [{ name: review, then: hold, approvals: 1 }]";

/// With this, a browser keeps its origin and its cookies whichever process answers.
const PUBLIC: &str = "public_url: http://localhost:8471";

/// A signed-in browser.
struct Browser {
    admin: String,
    origin: String,
    cookie: String,
}

impl Browser {
    fn stranger(gate: &Gate) -> Self {
        let admin = gate.addresses().admin.clone();
        Self { origin: admin.replace("127.0.0.1", "localhost"), admin, cookie: "none=".into() }
    }

    fn sign_in(gate: &Gate) -> Self {
        Self::stranger(gate).by_link(gate)
    }

    fn by_link(&self, gate: &Gate) -> Self {
        self.keeping(&self.get(&self.link(gate)).is(303))
    }

    /// A stranger to a gate with [`PUBLIC`].
    fn public(gate: &Gate) -> Self {
        Self { origin: "http://localhost:8471".into(), ..Self::stranger(gate) }
    }

    /// The same browser, or a copy of its cookies, whose requests now reach this process.
    fn at(&self, gate: &Gate) -> Self {
        Self { admin: gate.addresses().admin.clone(), origin: self.origin.clone(), cookie: self.cookie.clone() }
    }

    /// With the cookie that `reply` sets, too.
    fn keeping(&self, reply: &Reply) -> Self {
        let cookie = format!("{}; {}", reply.header("set-cookie").unwrap().split(';').next().unwrap(), self.cookie);
        Self { admin: self.admin.clone(), origin: self.origin.clone(), cookie }
    }

    fn link(&self, gate: &Gate) -> String {
        gate.run("console --print").exits(0).stdout.trim().strip_prefix(&self.origin).unwrap().into()
    }

    fn call(&self, method: &str, path: &str) -> Call {
        let host = self.origin.strip_prefix("http://").unwrap();
        Call::new(method, &self.admin, path).header("host", host).header("cookie", &self.cookie)
    }

    fn get(&self, path: &str) -> Reply {
        self.call("GET", path).send()
    }

    fn post(&self, path: &str) -> Call {
        self.call("POST", path).header("origin", &self.origin)
    }

    /// What the button with this label on that page asks for.
    fn wish(&self, page: &str, label: &str) -> Value {
        let button = Regex::new(&format!(r#"data-wish="([^"]*)"[^>]*>{label}<"#)).unwrap();
        let page = self.get(page).is(200).text();
        serde_json::from_str(&button.captures(&page).expect(&page)[1].replace("&quot;", "\"")).unwrap()
    }
}

fn held(gate: &Gate, amount: u32) -> String {
    gate.post("/api/refunds", json!({ "amount": amount })).send().is(428).case()
}
