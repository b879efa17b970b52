from contextlib import ExitStack

import pytest

from harness.gate import serve_gate
from peers.payments import serve_payments


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def start_gate(stack, tmp_path):
    return lambda settings: stack.enter_context(serve_gate(tmp_path, settings))


@pytest.fixture
def payments():
    with serve_payments() as payments:
        yield payments


@pytest.fixture
def start_checked_gate(start_gate, payments):
    """A gate that holds each refund until `ci.pub` vouches for the digest in its `charge`."""
    return lambda algorithm, require="": start_gate(f"""\
wait: 100ms
upstreams:
  payments: {{ url: "{payments.url}" }}
issuers:
  ci: {{ key: ci.pub, domain: build }}
rules:
  - name: checked-refunds
    match: {{ upstream: payments }}
    then: hold
    evidence: {{ subject: '"{algorithm}:" + args.charge', require: [{require}], min_roots: 1 }}
""")
