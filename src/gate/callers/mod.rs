//! From credentials to a caller. [`Gate::handle`] takes the proof, so no front end can leave this out.

mod jwts;
mod sessions;
mod tokens;

use std::time::{Duration, Instant};

use jwts::Jwts;
pub(super) use sessions::SessionOwners;
use tokens::Tokens;

use super::{Gate, Loaded};
use crate::{
    action::Caller,
    config::Logins,
    protocol::{Code, Credentials, Refusal},
};

/// Only [`Gate::authenticate`] makes one.
pub struct Authenticated {
    caller: Caller,
    /// What it showed, and when that was checked. Nothing until callers are configured.
    shown: Option<Box<(Credentials, Instant)>>,
}

pub(super) struct Authenticator {
    tokens: Tokens,
    jwts: Jwts,
}

impl Gate {
    /// Every token must be valid, and all credentials must name the same caller.
    pub async fn authenticate(&self, loaded: &Loaded, credentials: Credentials) -> Result<Authenticated, Box<Refusal>> {
        let Some((Authenticator { tokens, jwts }, logins)) =
            loaded.authenticator.as_ref().zip(loaded.config.logins.as_ref())
        else {
            return Ok(Authenticated { caller: Caller::default(), shown: None });
        };
        let (mut found, now) = (None, || self.ledger.unstopped_time());
        for token in &credentials.tokens {
            let hash = tokens.hash(token);
            let mut owner = tokens.known(&hash).or_else(|| jwts.known(&hash, now));
            if owner.is_none() {
                owner = Box::pin(jwts.owner((token, hash), logins, now)).await?.or_else(|| tokens.owner(hash));
            }
            agree(&mut found, owner.ok_or_else(|| unknown("Its token is no caller's."))?)?;
        }
        // One that names nobody may be a mesh's or a load balancer's, with the caller's token inside.
        if let Some(names) = &credentials.certificate {
            let mut fitting = logins.certificates.iter().filter(|(_, wanted)| wanted.fits(names));
            fitting.try_for_each(|(caller, _)| agree(&mut found, caller.clone()))?;
        }
        if let Some(caller) = logins.captured.as_ref().filter(|_| credentials.captured) {
            agree(&mut found, caller.clone())?;
        }
        let none = "It has no caller's credential. Send a token in `Holdpoint-Token` or `Proxy-Authorization`.";
        let caller = found.ok_or_else(|| unknown(none))?;
        Ok(Authenticated { caller, shown: Some(Box::new((credentials, Instant::now()))) })
    }

    /// Checks a waiting call's credentials again, so that one which is withdrawn or expires meanwhile sends nothing.
    pub(super) async fn confirm(&self, loaded: &Loaded, who: &mut Authenticated) -> Result<(), Box<Refusal>> {
        const FRESH: Duration = Duration::from_millis(50);
        let credentials = match who.shown.as_deref() {
            Some((credentials, checked)) if checked.elapsed() > FRESH => credentials.clone(),
            // Callers have been configured since it came.
            None if loaded.authenticator.is_some() => Credentials::default(),
            _ => return Ok(()),
        };
        let again = Box::pin(self.authenticate(loaded, credentials)).await?;
        if again.caller != who.caller {
            return Err(unknown("Its credential has come to name another caller while it waited."));
        }
        *who = again;
        Ok(())
    }

    /// Takes up rotated tokens.
    pub(super) fn reread_tokens(&self) {
        self.loaded().authenticator.iter().for_each(|authenticator| authenticator.tokens.reread());
    }
}

impl Authenticated {
    pub fn caller(&self) -> &Caller {
        &self.caller
    }
}

impl Authenticator {
    pub fn new(logins: &Logins) -> Self {
        Self { tokens: Tokens::new(logins.tokens.clone()), jwts: Jwts::new(logins) }
    }
}

fn agree(found: &mut Option<Caller>, caller: Caller) -> Result<(), Box<Refusal>> {
    match found.get_or_insert_with(|| caller.clone()) {
        first if *first == caller => Ok(()),
        first => Err(unknown(format!("Its credentials name two callers, `{first}` and `{caller}`."))),
    }
}

fn unknown(cause: impl Into<String>) -> Box<Refusal> {
    Refusal::new(Code::Unauthenticated, cause)
}
