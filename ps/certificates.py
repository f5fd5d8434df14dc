"""TLS certificates: a user's own, or generated ones."""

import ssl
from dataclasses import dataclass, field
from pathlib import Path

from shardfm.core.errors import ShardfmError
from shardfm.ps.client.channels import Trust

# In generated certificates. Servers' host names are not known beforehand, so clients expect this.
SERVER_NAME = "shardfm-job"


@dataclass(frozen=True)
class Identity:
    """All in PEM."""

    certificate: bytes
    key: bytes = field(repr=False)
    authority: bytes = b""  # the certificate of its issuer, if it was generated

    @property
    def job_trust(self) -> Trust:
        return Trust(self.authority, SERVER_NAME)


def read_identity(certificate: str, key: str) -> Identity:
    try:  # gRPC would only say that it cannot bind the port.
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key, password=b"")
    except OSError as error:
        raise ShardfmError(
            f"{certificate} and {key} are not a PEM certificate and its unencrypted key: {error}"
        ) from None
    return Identity(Path(certificate).read_bytes(), Path(key).read_bytes())


def read_trust(path: str) -> Trust:
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(path)
    except OSError as error:
        raise ShardfmError(f"cannot read certificates from {path}: {error}") from None
    return Trust(Path(path).read_bytes())


def job_identity() -> Identity:
    from shardfm.ps.authority import generate_identity

    return generate_identity()
