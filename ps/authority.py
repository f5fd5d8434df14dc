"""Generated TLS credentials. Import it only when needed: plaintext jobs do without cryptography."""

import datetime
import functools

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.kdf.argon2 import Argon2id
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from shardfm.ps.certificates import SERVER_NAME, Identity

_AUTHORITY = "shardfm-authority"
_CURVE = ec.SECP256R1()  # gRPC does not accept Ed25519 certificates.


def generate_identity() -> Identity:
    """Credentials under a new, random authority."""
    return _create_identity(ec.generate_private_key(_CURVE))


@functools.lru_cache(maxsize=16)
def derive_identity(secret: str) -> Identity:
    """Credentials under an authority whose key every holder of `secret` derives.

    Any client can check a guess of `secret` against the certificate, so the KDF is slow. Its
    parameters are the second recommendation of RFC 9106. Servers and drivers must agree on them.
    """
    kdf = Argon2id(
        salt=b"shardfm TLS authority 1", length=48, iterations=3, lanes=4, memory_cost=64 * 1024
    )
    scalar = int.from_bytes(kdf.derive(secret.encode())) % (_CURVE.group_order - 1) + 1
    return _create_identity(ec.derive_private_key(scalar, _CURVE))


def _create_identity(authority_key: ec.EllipticCurvePrivateKey) -> Identity:
    def issue_certificate(
        subject: str, key: ec.EllipticCurvePrivateKey, extension: x509.ExtensionType
    ) -> bytes:
        names = (x509.Name.from_rfc4514_string(f"CN={name}") for name in (_AUTHORITY, subject))
        return (
            x509.CertificateBuilder()
            .issuer_name(next(names))
            .subject_name(next(names))
            .public_key(key.public_key())
            .serial_number(x509.random_serial_number())
            # Valid for as long as the authority's key is in use, whatever the hosts' clocks say.
            .not_valid_before(datetime.datetime(1970, 1, 1))
            .not_valid_after(datetime.datetime(9999, 12, 31))
            .add_extension(extension, critical=True)
            .sign(authority_key, hashes.SHA256())
            .public_bytes(Encoding.PEM)
        )

    server_key = ec.generate_private_key(_CURVE)
    server_names = x509.SubjectAlternativeName([x509.DNSName(SERVER_NAME)])
    return Identity(
        issue_certificate(SERVER_NAME, server_key, server_names),
        server_key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()),
        issue_certificate(_AUTHORITY, authority_key, x509.BasicConstraints(True, path_length=0)),
    )
