//! Making a passkey. The console only shows its public half: enrolling it takes an approver's key, at a terminal.

use axum::{Extension, extract::State};
use maud::html;

use super::{
    Page, Shared, Visitor,
    parts::{ago, badge, empty, heading, text, version},
};

pub(super) async fn page(State(console): Shared, Extension(visitor): Extension<Visitor>) -> Page {
    let (passkeys, rp_id) = (console.gate.passkeys(), console.site().rp_id);
    let body = html! {
        (heading("Passkeys", "A passkey approves as the approver who enrolled it, and only with their fingerprint, face or PIN."))
        div.halves {
            section.card {
                h2 { "Add a passkey" }
                p { "Your device makes the passkey. Then your approver’s key signs that it is yours." }
                div.buttons { button.primary #create type="button" data-rp=(rp_id) { "Create a passkey" } }
                div #enrol hidden {
                    h3 { "Run this with your key" }
                    pre.command #command tabindex="0" {}
                    p.quiet.small { code { "FILE" } " is your approver’s private key. Run it beside the gate’s configuration, or add " code { "--config" } "." }
                    div.buttons { button #copy type="button" { "Copy" } }
                }
            }
            div #passkeys data-live=(version(passkeys.iter().map(|it| it.id))) data-follow {
                @if passkeys.is_empty() { (empty("No passkeys yet", "Until there is one, approve with `holdpoint approve`.")) }
                @else {
                    ul.rows { @for passkey in &passkeys { li { div.row {
                        span { @match &passkey.enrolment {
                            None => { (badge("bad", "No approver’s key")) }
                            Some(it) if it.credential.rp_id != rp_id => { (badge("warn", "For another site")) }
                            Some(_) => { (badge("good", "Enrolled")) }
                        } }
                        span.what {
                            strong { (text(&passkey.approver)) @if let Some(it) = &passkey.enrolment { " · " (text(&it.label)) } }
                            code.excerpt { (format!("{:.19}", passkey.id)) }
                        }
                        span.quiet.small { @if let Some(it) = &passkey.enrolment { (ago(it.signed_at)) } }
                    } } } }
                    p.quiet.small { code { "holdpoint passkey remove ID" } " removes one for good." }
                }
            }
        }
    };
    Ok(console.frame(&visitor, "Passkeys", "Passkeys", body))
}
