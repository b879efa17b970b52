"""The console in headless Chromium."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests
from playwright.sync_api import expect

from harness.browser import browse, enrol, sign_in
from harness.gate import holdpoint
from peers.identity import SECRET, log_in, serve_provider

MARKUP = '<img src=x onerror="document.title=1"><script>alert(1)</script>'


@pytest.fixture
def page():
    with browse() as page:
        yield page


def settings(payments, approvals="1", wait="0s"):
    return f"""\
wait: {wait}
upstreams: {{ payments: {{ url: "{payments.url}" }} }}
rules: [{{ name: refunds, then: hold, approvals: {approvals} }}]
"""


def refund(gate, note="late"):
    form = {"amount": "20000", "note": note}
    return requests.post(f"{gate.listen}/payments/v1/refunds", data=form, timeout=90)


def test_a_held_call_appears_live_and_a_passkey_releases_it(page, start_gate, payments):
    gate = start_gate(settings(payments, wait="60s"))
    sign_in(page, gate)
    enrol(page, gate)
    page.get_by_role("link", name="Inbox").click()
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    page.evaluate("window.unreloaded = true")
    with ThreadPoolExecutor() as agent:
        answer = agent.submit(refund, gate, MARKUP)
        expect(page.get_by_text("POST /v1/refunds")).to_be_visible()
        assert page.evaluate("window.unreloaded")
        page.keyboard.press("j")
        page.keyboard.press("Enter")
        expect(page.get_by_text(MARKUP, exact=True)).to_be_visible()
        expect(page.locator("main img, main script")).to_have_count(0)
        assert payments.refunds == []
        page.get_by_role("button", name="Approve").click()
        assert answer.result().json()["id"] == "re_1"
    expect(page.get_by_text("Answered with status 200")).to_be_visible()
    assert payments.refunds == [{"amount": "20000", "note": MARKUP}]


def test_the_agent_reads_the_reason_for_a_rejection(page, start_gate, payments):
    gate = start_gate(settings(payments))
    refund(gate)
    sign_in(page, gate)
    page.get_by_text("POST /v1/refunds").click()
    expect(page.get_by_role("button", name="Approve")).to_be_disabled()
    enrol(page, gate)
    page.go_back()
    page.get_by_label("Reason").fill("Offer a voucher")
    page.get_by_role("button", name="Reject").click()
    expect(page.get_by_text("Rejected by oncall")).to_be_visible()
    assert "Offer a voucher" in refund(gate).json()["message"]


def test_two_members_of_a_team_approve_through_a_real_provider(
    page, start_gate, payments, stack, tmp_path
):
    issuer, register = stack.enter_context(serve_provider())
    (tmp_path / "oidc.secret").write_text(SECRET)
    oidc = f"""\
oidc:
  issuer: {issuer}
  client_id: console
  client_secret_file: oidc.secret
  scopes: [email, groups]
  name_claim: email
  approvers: finance
"""
    gate = start_gate(oidc + settings(payments, "{ group: finance, count: 2 }"))
    console = holdpoint("console", "--print", "--config", gate.config).split("sign-in")[0]
    register(f"{console}oidc/callback")
    case = f"{console}cases/{refund(gate).json()['case']}"

    def arrive(login):
        page.context.clear_cookies()
        page.goto(case)
        page.get_by_role("link", name="Sign in with your team").click()
        log_in(page, login)

    arrive("eve.sales")
    expect(page.get_by_text("is in no group under")).to_be_visible()
    for name in ["ann", "bob"]:
        assert refund(gate).status_code == 428
        arrive(f"{name}.finance")
        page.get_by_label("Reason").fill("Très bien. " * 90)
        page.get_by_role("button", name="Approve").click()
        log_in(page, f"{name}.finance")
        expect(page.get_by_text(f"Approved by {name}@example.com: Très bien.")).to_be_visible()
        assert page.url == case
    assert refund(gate).json()["id"] == "re_1"


def test_the_why_box_explains_a_pasted_call(page, start_gate, payments):
    sign_in(page, start_gate(settings(payments)))
    page.get_by_role("link", name="Why").click()
    page.get_by_label("Call", exact=True).fill("POST /payments/v1/refunds")
    page.get_by_label("Arguments").fill(json.dumps({"note": MARKUP}, indent=2))
    page.get_by_role("button", name="Explain").click()
    expect(page.get_by_text("Hold for a person")).to_be_visible()
    expect(page.locator("#answer").get_by_text(MARKUP, exact=True)).to_be_visible()
    assert payments.refunds == []
