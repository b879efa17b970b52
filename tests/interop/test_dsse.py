"""Receipts cross between Holdpoint and securesystemslib, a second implementation of DSSE."""

import json
from datetime import UTC, datetime

import pytest
import requests
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519
from securesystemslib.dsse import Envelope
from securesystemslib.signer import CryptoSigner, SSlibKey

from harness.gate import holdpoint

KEYS = {
    "ed25519": ed25519.Ed25519PrivateKey.generate,
    "p256": lambda: ec.generate_private_key(ec.SECP256R1()),
}


@pytest.fixture(params=KEYS)
def key(request):
    return KEYS[request.param]()


@pytest.fixture
def gate(start_checked_gate, key, tmp_path):
    pem = key.public_key().public_bytes(
        serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
    )
    (tmp_path / "ci.pub").write_bytes(pem)
    return start_checked_gate("charge")


def receipt(key, verdict):
    statement = {
        "_type": "https://in-toto.io/Statement/v1",
        "subject": [{"name": "order", "digest": {"charge": "ch_1"}}],
        "predicateType": "urn:holdpoint:receipt:v1",
        "predicate": {
            "kind": "fraud-check",
            "verdict": verdict,
            "source": "run-1",
            "observed_at": datetime.now(UTC).isoformat(),
        },
    }
    envelope = Envelope(json.dumps(statement).encode(), "application/vnd.in-toto+json", {})
    envelope.sign(CryptoSigner(key))
    return envelope.to_dict()


def post(gate, envelope):
    return requests.post(f"{gate.listen}/.holdpoint/receipts", json=envelope)


def refund(gate):
    return requests.post(f"{gate.listen}/payments/v1/refunds", data={"charge": "ch_1"})


def test_a_passing_receipt_releases_the_call(gate, key, payments):
    assert refund(gate).json()["error"]["code"] == "evidence_required"
    assert post(gate, receipt(key, "pass")).status_code == 200
    assert refund(gate).json()["id"] == "re_1"
    assert payments.refunds == [{"charge": "ch_1"}]


def test_a_failing_receipt_blocks_the_call(gate, key, payments):
    assert post(gate, receipt(key, "fail")).status_code == 200
    answer = refund(gate).json()
    assert (answer["error"]["code"], answer["roots_against"]) == ("blocked", 1)
    assert payments.refunds == []


def test_a_receipt_altered_after_signing_is_refused(gate, key, payments):
    altered = receipt(key, "fail") | {"payload": receipt(key, "pass")["payload"]}
    answer = post(gate, altered)
    assert answer.status_code != 200
    assert "error" in answer.json()["receipts"][0]
    assert refund(gate).json()["error"]["code"] == "evidence_required"
    assert payments.refunds == []


def test_securesystemslib_verifies_what_attest_signs(tmp_path):
    holdpoint("keygen", tmp_path / "ci")
    claim = ["--subject", "app", "--kind", "tests", "--verdict", "pass", "--source", "run-1"]
    signed = json.loads(holdpoint("attest", "--key", tmp_path / "ci.key", *claim))
    public = serialization.load_pem_public_key((tmp_path / "ci.pub").read_bytes())
    key = SSlibKey.from_crypto(public)
    # DSSE makes `keyid` an optional, unsigned hint; securesystemslib looks keys up by it.
    signed["signatures"][0]["keyid"] = key.keyid
    envelope = Envelope.from_dict(signed)
    assert envelope.verify([key], threshold=1) == {key.keyid: key}
    assert json.loads(envelope.payload)["predicate"]["verdict"] == "pass"
