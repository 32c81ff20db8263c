"""A private certificate authority for a VM's address. It outlives the VMs, so clients keep one file."""

import datetime

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from pulumi import dynamic

from inferstack.resources.dynamic import Properties

_LIFE = datetime.timedelta(days=3650)


class AuthorityLifecycle(dynamic.ResourceProvider):
    def create(self, props: Properties) -> dynamic.CreateResult:
        certificate, key = new_authority(props["deploymentId"])
        return dynamic.CreateResult("authority", {"certificate": certificate, "key": key})

    def diff(self, _id: str, _olds: Properties, _news: Properties) -> dynamic.DiffResult:
        return dynamic.DiffResult(changes=False)


def new_authority(deployment_id: str) -> tuple[str, str]:
    """The certificate and its key, as PEM."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, f"inferstack {deployment_id}")])
    start = datetime.datetime.now(datetime.UTC) - datetime.timedelta(days=1)
    usage = x509.KeyUsage(
        digital_signature=False, content_commitment=False, key_encipherment=False, data_encipherment=False,
        key_agreement=False, key_cert_sign=True, crl_sign=True, encipher_only=False, decipher_only=False,
    )  # fmt: skip
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), start, start + _LIFE)
        # Caddy signs with an intermediate of its own.
        .add_extension(x509.BasicConstraints(ca=True, path_length=1), critical=True)
        .add_extension(usage, critical=True)
        # The key lies on a rented VM, so it must not be able to vouch for any real host name.
        .add_extension(x509.NameConstraints([x509.DNSName("invalid")], None), critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    key_text = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return certificate.public_bytes(pem).decode(), key_text.decode()
