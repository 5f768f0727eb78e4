"""A throwaway certificate authority."""

import ipaddress
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from .processes import LOOPBACK

_PrivateKey = ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey


@dataclass(frozen=True, repr=False)
class KeyPair:
    """A certificate and its private key, in PEM."""

    certificate: str
    key: str


class Authority:
    """A new certificate authority, with this common name."""

    def __init__(self, name: str = "pulumi-spur sandbox") -> None:
        # kube-apiserver verifies the client's certificate on every request, and RSA is far cheaper to verify.
        self._key = rsa.generate_private_key(65537, 2048)
        self._name = _name(name)
        signs_certificates = x509.KeyUsage(True, False, False, False, False, True, False, False, False)
        self.certificate = self._sign(self._name, self._key, x509.BasicConstraints(True, 0), signs_certificates)

    def server(self, name: str = "localhost") -> KeyPair:
        """For a server on loopback."""
        hosts = x509.SubjectAlternativeName([x509.DNSName(name), x509.IPAddress(ipaddress.ip_address(LOOPBACK))])
        return self._issue(_name(name), x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), hosts)

    def client(self, user: str, *groups: str) -> KeyPair:
        return self._issue(_name(user, *groups), x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH]))

    def _issue(self, subject: x509.Name, *extensions: x509.ExtensionType) -> KeyPair:
        key = ec.generate_private_key(ec.SECP256R1())
        text = key.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
        )
        return KeyPair(self._sign(subject, key, *extensions), text.decode())

    def _sign(self, subject: x509.Name, key: _PrivateKey, *extensions: x509.ExtensionType) -> str:
        now = datetime.now(timezone.utc)
        builder = (
            x509.CertificateBuilder()
            .subject_name(subject)
            .issuer_name(self._name)
            .public_key(key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - timedelta(hours=1))
            .not_valid_after(now + timedelta(days=365))
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
            .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()), critical=False)
        )
        for extension in extensions:
            builder = builder.add_extension(extension, critical=isinstance(extension, x509.BasicConstraints))
        return builder.sign(self._key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM).decode()


def _name(common_name: str, *organizations: str) -> x509.Name:
    attributes = [x509.NameAttribute(NameOID.ORGANIZATION_NAME, organization) for organization in organizations]
    return x509.Name([*attributes, x509.NameAttribute(NameOID.COMMON_NAME, common_name)])
