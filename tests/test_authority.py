"""The certificate for a cluster's own name."""

import datetime

import pytest
from cryptography import x509
from cryptography.x509.verification import PolicyBuilder, Store, VerificationError

from inferstack.resources import authority

HOST = "0b5e7c1e-8a55-4d0e-9c3b-6f1d2a7e4c90.k8s.civo.invalid"
INPUTS = {"deploymentId": "0123456789", "host": HOST}
LIFECYCLE = authority.HostCertificateLifecycle()


def verify(trusted, issued):
    root, leaf = (x509.load_pem_x509_certificate(it.encode()) for it in (trusted["authority"], issued["certificate"]))
    return PolicyBuilder().store(Store([root])).build_server_verifier(x509.DNSName(issued["host"])).verify(leaf, [])


def test_an_aged_certificate_is_renewed_under_the_same_authority(monkeypatch):
    with monkeypatch.context() as aged:
        aged.setattr(authority, "_HOST_LIFE", datetime.timedelta(days=400))
        old = LIFECYCLE.create(INPUTS).outs
    assert LIFECYCLE.diff("", old, INPUTS).changes
    new = LIFECYCLE.update("", old, INPUTS).outs
    assert verify(old, new)
    assert not LIFECYCLE.diff("", new, INPUTS).changes


def test_the_authority_vouches_for_no_other_host():
    first, moved = LIFECYCLE.create(INPUTS).outs, {**INPUTS, "host": "bank.example.com"}
    with pytest.raises(VerificationError, match="name constraint"):
        verify(first, LIFECYCLE.update("", {**first, **moved}, moved).outs)
    assert LIFECYCLE.diff("", first, moved).changes
    second = LIFECYCLE.update("", first, moved).outs
    assert verify(second, second)
