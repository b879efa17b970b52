"""What cosign signs counts in the running gate, until its key is replaced or it is revoked."""

import hashlib
import json
import os
import subprocess

import pytest
import requests

from harness.gate import holdpoint
from harness.process import eventually

ARTEFACT = b"the build"
CHARGE = {"charge": hashlib.sha256(ARTEFACT).hexdigest()}


@pytest.fixture
def cosign(tmp_path):
    def run(words):
        env = os.environ | {"COSIGN_PASSWORD": "", "HOME": str(tmp_path)}
        subprocess.run(["cosign", *words.split()], check=True, cwd=tmp_path, env=env)

    return run


@pytest.fixture
def gate(start_checked_gate, cosign):
    cosign("generate-key-pair --output-key-prefix ci")
    return start_checked_gate("sha256", require="tests")


@pytest.fixture
def attest(gate, cosign, tmp_path):
    def post(key, result):
        (tmp_path / "app.bin").write_bytes(ARTEFACT)
        (tmp_path / "result.json").write_text(json.dumps({"result": result, "configuration": []}))
        cosign(
            f"attest-blob --yes --key {key}.key --use-signing-config=false --tlog-upload=false "
            "--type https://in-toto.io/attestation/test-result/v0.1 --predicate result.json "
            "--bundle bundle.json app.bin"
        )
        bundle = (tmp_path / "bundle.json").read_bytes()
        answer = requests.post(f"{gate.listen}/.holdpoint/receipts", data=bundle)
        return answer.json()["receipts"][0]

    return post


def refund(gate):
    return requests.post(f"{gate.listen}/payments/v1/refunds", data=CHARGE).json()


def await_state(gate, state):
    eventually(lambda: gate.cases()[0]["state"] == state, f"the case to be {state}")


def test_a_failed_test_result_blocks_the_call(gate, attest, payments):
    attest("ci", "FAILED")
    assert refund(gate)["error"]["code"] == "blocked"
    assert payments.refunds == []


def test_a_rotated_key_takes_its_receipts_from_a_held_call(gate, attest, cosign, payments):
    refund(gate)
    attest("ci", "PASSED")
    await_state(gate, "released")
    cosign("generate-key-pair --output-key-prefix next")
    gate.config.with_name("next.pub").replace(gate.config.with_name("ci.pub"))
    await_state(gate, "collecting")
    assert "error" in attest("ci", "PASSED")
    assert refund(gate)["error"]["code"] == "evidence_required"
    assert payments.refunds == []
    attest("next", "PASSED")
    assert refund(gate)["id"] == "re_1"


def test_a_revoked_receipt_stays_revoked_when_it_is_signed_again(gate, attest, payments):
    refund(gate)
    receipt = attest("ci", "PASSED")["id"]
    await_state(gate, "released")
    key = gate.config.with_name("oncall.key")
    holdpoint("revoke", receipt, "--key", key, "--config", gate.config)
    assert attest("ci", "PASSED")["id"] == receipt
    assert refund(gate)["error"]["code"] == "evidence_required"
    assert payments.refunds == []
