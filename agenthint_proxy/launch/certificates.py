"""A certificate authority for one run. Its key is never written, so it ends with the process."""

import contextlib
import glob
import ipaddress
import secrets
import ssl
import tempfile
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from pathlib import Path

import certifi
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID

from agenthint_proxy.net.proxies import OTHER_CA_VARIABLES

LIFETIME = timedelta(days=365)
PEM = serialization.Encoding.PEM


class Authority:
    def __init__(self) -> None:
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = _name(f"agenthint-proxy run {secrets.token_hex(4)}")
        # Python 3.13 refuses a CA that does not say what its key is for.
        signs_certificates = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
        self.pem = self._sign(self._name, self._key, x509.BasicConstraints(True, 0), signs_certificates)
        self._contexts: dict[str, ssl.SSLContext] = {}

    def context_for(self, host: str) -> ssl.SSLContext:
        """Raises OSError."""
        if host not in self._contexts:
            self._contexts[host] = self._new_context(host)
        return self._contexts[host]

    def _new_context(self, host: str) -> ssl.SSLContext:
        key, password = ec.generate_private_key(ec.SECP256R1()), secrets.token_hex(32).encode()
        subject: x509.GeneralName = x509.DNSName(host.rstrip("."))
        with contextlib.suppress(ValueError):
            subject = x509.IPAddress(ipaddress.ip_address(host))
        certificate = self._sign(
            _name("agenthint-proxy"),
            key,
            x509.BasicConstraints(False, None),
            x509.SubjectAlternativeName([subject]),
            x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]),
        )
        locked = serialization.BestAvailableEncryption(password)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.set_alpn_protocols(["http/1.1"])
        # `ssl` loads a key only from a file, so it passes through one, under a password that stays here.
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "host.pem")
            file.write_bytes(certificate + key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, locked))
            context.load_cert_chain(file, password=password)
        return context

    def _sign(
        self, name: x509.Name, key: ec.EllipticCurvePrivateKey, *extensions: x509.ExtensionType
    ) -> bytes:
        now, public = datetime.now(UTC), key.public_key()
        builder = x509.CertificateBuilder(
            self._name, name, public, x509.random_serial_number(), now - timedelta(days=1), now + LIFETIME
        )
        for extension in (
            *extensions,
            x509.SubjectKeyIdentifier.from_public_key(public),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()),
        ):
            builder = builder.add_extension(extension, isinstance(extension, x509.BasicConstraints))
        return builder.sign(self._key, hashes.SHA256()).public_bytes(PEM)


def trust_variables(authority: Authority, environ: Mapping[str, str], folder: Path) -> dict[str, str]:
    """Each bundle is what the command trusted before, with the CA of this run after it."""
    usual = [ssl.get_default_verify_paths().cafile or "", certifi.where()]
    if environ.get("SSL_CERT_DIR"):  # httpx passes it over once the file is set
        usual += glob.glob(f"{glob.escape(environ['SSL_CERT_DIR'])}/*.[0-9]")
    # One that is not set is left so, as it would override a CA in the settings of pip or git.
    bundles = {"SSL_CERT_FILE": usual, "NODE_EXTRA_CA_CERTS": []} | {
        name: [environ[name]]
        for name in ("SSL_CERT_FILE", "NIX_SSL_CERT_FILE", "DENO_CERT", *OTHER_CA_VARIABLES)
        if environ.get(name)
    }
    variables = {}
    for name, files in bundles.items():
        bundle = folder / f"{name.lower()}.pem"
        bundle.write_bytes(b"\n".join([*map(_content, files), authority.pem]))
        variables[name] = str(bundle)
    return variables


def _content(file: str) -> bytes:
    with contextlib.suppress(OSError):
        return Path(file).read_bytes()
    return b""


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, text)])
