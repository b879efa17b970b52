//! Replicas behind one address, any of which may get a browser's next request.

use super::{
    Browser, HOLD, PUBLIC, held,
    passkeys::{Authenticator, submit},
};
use crate::{
    harness::Gate,
    replicas::{Server, replicas, wait_for_readiness},
};

fn pair(server: &Server) -> [Gate; 2] {
    replicas(server, &format!("{PUBLIC}\n{HOLD}"))
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_link_from_one_signs_in_once_at_either_and_a_sign_out_holds_at_both() {
    let server = Server::start();
    let [a, b] = pair(&server);
    let stranger = Browser::public(&b);
    let link = stranger.link(&a);
    let racing: Vec<_> = [&a, &b].repeat(4).into_iter().map(|it| stranger.at(it).call("GET", &link).begin()).collect();
    let mut replies: Vec<_> = racing.into_iter().map(|pending| pending.reply()).collect();
    replies.sort_by_key(|reply| reply.status);
    assert_eq!(Vec::from_iter(replies.iter().map(|reply| reply.status)), [303, 401, 401, 401, 401, 401, 401, 401]);

    let (leaving, staying) = (stranger.keeping(&replies[0]), stranger.by_link(&a));
    leaving.at(&a).get("/console/").is(200);
    leaving.at(&b).get("/console/").is(200);
    leaving.at(&a).post("/console/sign-out").send().is(303);
    leaving.at(&b).get("/console/").is(401);
    staying.at(&a).get("/console/").is(200);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_challenge_from_one_is_answered_once_at_the_other() {
    let server = Server::start();
    let [a, b] = pair(&server);
    let (passkey, browser) = (Authenticator::enrolled(&a, "oncall"), Browser::public(&a).by_link(&a));
    let case = held(&b, 1);
    let answer = passkey.answer(&browser, &browser.wish(&format!("/console/cases/{case}"), "Approve"), "");
    submit(&browser.at(&b), &answer).is(204);
    submit(&browser, &answer).is(403).says("has been used");
    assert_eq!(a.case(&case)["state"], "released");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_replica_without_its_database_lets_nobody_in_and_signs_nobody_out() {
    let mut server = Server::start();
    let [a] = replicas(&server, &format!("{PUBLIC}\n{HOLD}"));
    let browser = Browser::public(&a).by_link(&a);
    let link = browser.link(&a);
    server.crash();
    wait_for_readiness(&a, 503);
    browser.get("/console/").is(503);
    browser.get(&link).is(503);
    browser.post("/console/sign-out").send().is(503);
    server.launch();
    wait_for_readiness(&a, 200);
    browser.get("/console/").is(200);
    browser.get(&link).is(303);
}
