use std::fs;

use http::Request;
use jiff::SignedDuration;
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};

use super::*;
use crate::{
    action::{Action, Caller, Id, Privacy, Secret},
    authority::{Grant, Order, SignedOrder, Use, Verb, Withdrawal, Withdrawer},
    config::Config,
    decision::{Approval, decide},
    evidence::SigningKey,
    protocol::{Protocol, Reading},
};

const PEOPLE: &str = "upstreams: { api: { url: 'http://127.0.0.1:1' } }
issuers: { ci: { key: ci.pub, domain: build } }
approvers: { lead: { key: lead.pub } }
owners: { olga: { key: olga.pub } }
callers: { ann: { token_file: ann.token, key: ann.pub }, bob: { token_file: bob.token } }
";
const LEVELS: [Autonomy; 5] =
    [Autonomy::Observe, Autonomy::Recommend, Autonomy::Prepare, Autonomy::Act, Autonomy::EmergencyAct];

/// The same random rules without any word on authority, and with some.
fn configurations(random: &mut StdRng, folder: &std::path::Path) -> [Config; 2] {
    let thens = ["allow", "allow", "allow", "deny", "hold", "hold, evidence: { min_roots: 1 }"];
    let terms = ["grant: mandate", "grant: ticket", "grant: delegation", "autonomy: prepare", "reversible: true"];
    let rules: Vec<_> = (0..random.random_range(1..4))
        .map(|name| {
            let (caller, then) = (["ann", "bob", "'*'"].choose(random).unwrap(), thens.choose(random).unwrap());
            let rule = format!("\n- {{ name: r{name}, match: {{ caller: {caller} }}, then: {then}");
            let term = if *then == "deny" { "" } else { terms.choose(random).unwrap() };
            [format!("{rule} }}"), format!("{rule}, {term} }}")]
        })
        .collect();
    [0, 1].map(|at| {
        let rules: String = rules.iter().map(|rule| rule[at].as_str()).collect();
        fs::write(folder.join("holdpoint.yaml"), format!("{PEOPLE}rules:{rules}")).unwrap();
        Config::load(&folder.join("holdpoint.yaml")).unwrap()
    })
}

fn action(caller: &str, config: &Config) -> Action {
    let request = Request::post("/pay").body(Default::default()).unwrap();
    let Reading::Call(call) = Protocol::Http.read(caller.into(), "api".into(), request, config.limits.request) else {
        panic!("it is a call");
    };
    Action::freeze(call.draft, &Privacy::default(), &Secret::derive("test", b""))
}

/// Mostly sound, so that many calls are cleared.
fn grant(random: &mut StdRng, purpose: Use, digest: Digest, trust: &Trust, now: Timestamp) -> Arc<SignedGrant> {
    let to = if random.random_ratio(1, 8) { "ann" } else { "bob" };
    let mut grant =
        Grant::new(purpose, vec![to.into()], now, now + SignedDuration::from_mins(random.random_range(0..9)));
    grant.scope.reversible_only = random.random_ratio(1, 8);
    grant.scope.digests.extend((purpose == Use::Ticket).then_some(digest));
    grant.autonomy = LEVELS.choose(random).copied().filter(|_| purpose == Use::Mandate && random.random());
    grant.from = (purpose == Use::Delegation).then(|| "ann".into());
    let (by, key) = match purpose {
        Use::Delegation => ("ann", &trust.grantors.requesters[0].1),
        _ => ("olga", &trust.grantors.owners[0].key),
    };
    Arc::new(SignedGrant { id: GrantId::of(grant.nonce.as_bytes()), by: by.into(), key: key.id(), grant })
}

#[test]
fn authority_only_ever_narrows() {
    let (mut random, folder, now) = (StdRng::seed_from_u64(5), tempfile::tempdir().unwrap(), Timestamp::UNIX_EPOCH);
    let keys = ["ci", "lead", "olga", "ann", "bob"].map(|name| {
        let key = SigningKey::generate().public();
        fs::write(folder.path().join(format!("{name}.pub")), key.to_pem()).unwrap();
        fs::write(folder.path().join(format!("{name}.token")), name.repeat(16)).unwrap();
        (name, key.id())
    });
    let mut seen = HashMap::<_, usize>::new();
    for _ in 0..150 {
        let [plain, strict] = configurations(&mut random, folder.path());
        for _ in 0..40 {
            let requesters: Vec<Caller> = random.random::<bool>().then(|| "ann".into()).into_iter().collect();
            let call = action("bob", &strict).on_behalf_of(requesters.clone());
            let mut uses = vec![Use::Mandate, Use::Mandate, Use::Ticket];
            uses.retain(|_| random.random());
            uses.extend(requesters.iter().map(|_| Use::Delegation));
            let grants: Vec<_> =
                uses.iter().map(|it| grant(&mut random, *it, call.digest(), &strict.trust, now)).collect();
            let mut facts = Facts { continues: random.random_ratio(1, 10), ..Facts::default() };
            let order = Order::new(Verb::Approve, Id::random(), call.digest(), now);
            for (name, key) in keys[1..3].iter().filter(|_| random.random()) {
                let signed = SignedOrder { order: order.clone(), approver: (*name).into(), key: *key };
                facts.approvals.push(Approval { signed, despite: Vec::new() });
            }
            let asked = LEVELS.choose(&mut random).copied().filter(|_| random.random_ratio(1, 3));
            let shown = Shown::new(grants.clone(), asked).unwrap();
            let ruling = strict.enforced.rule_showing(&call, &shown).unwrap();
            let report = decide(&ruling, &facts, &strict.trust, now).into_report();

            for party in requesters.iter().map(|it| &**it).chain(["bob"]) {
                let alone = plain.enforced.rule(&action(party, &plain)).unwrap();
                assert!(report.decision >= decide(&alone, &facts, &plain.trust, now).verdict(), "{party}: {report:?}");
            }
            if report.decision == Verdict::Proceed {
                assert!(asked.is_none_or(|asked| asked >= Autonomy::Prepare), "{report:?}");
            }
            for revoked in &grants {
                let revocation = Withdrawal { grant: revoked.id, reason: None, signed_at: now };
                let withdrawal = SignedWithdrawal { revocation, by: Withdrawer::Owner("olga".into()) };
                facts.grants.revoked = Arc::new([(revoked.id, vec![withdrawal])].into());
                let after = decide(&ruling, &facts, &strict.trust, now).into_report();
                assert!(after.decision >= report.decision, "{after:?}");
                assert!(after.authority.is_none_or(|warrant| !warrant.grants.contains(&revoked.id)));
            }
            *seen.entry(format!("{} {:?}", report.decision, report.withheld())).or_default() += 1;
        }
    }
    assert!(seen.len() == 9 && seen.values().all(|count| *count >= 20), "{seen:?}");
}
