"""The server's certificate: the operator's, or a self-signed one for a first try."""

import asyncio
import ipaddress
import logging
import ssl
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from jmapd.config import Config
from jmapd.monitoring.events import event
from storage.durable import create_file
from storage.errors import SetupError

SELF_SIGNED = "self-signed.crt"
_SELF_SIGNED_KEY = "self-signed.key"
WATCH_SECONDS = 2.0


class Certificate:
    """The context for new connections. Those that are open keep the one that they began with."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._tried = self._marks()
        self.context = server_context(config)

    def reload(self) -> None:
        # A new context: one that is loaded again would keep an RSA key beside a new ECDSA one.
        self._tried = self._marks()
        try:
            self.context = server_context(self._config)
        except (SetupError, OSError) as error:
            event(
                "certificate_refused", f"The old certificate stays in use. {error}", logging.ERROR
            )
        else:
            expires = self.expiry().isoformat()
            event("certificate_reloaded", "Reloaded the certificate", expires=expires)

    async def follow(self) -> None:
        """Reload when the files have changed, and then stayed as they are: a renewal writes two."""
        before = self._tried
        while self._config.tls_certificate:
            await asyncio.sleep(WATCH_SECONDS)
            marks = self._marks()
            if marks == before and marks != self._tried:
                self.reload()
            before = marks

    def expiry(self) -> datetime:
        return x509.load_pem_x509_certificate(certificate_in_use(self.context)).not_valid_after_utc

    def _marks(self) -> list[tuple[int, ...]]:
        """What changes when a file is written, replaced or made readable, or a link is moved."""
        marks: list[tuple[int, ...]] = []
        for path in filter(None, (self._config.tls_certificate, self._config.tls_key)):
            with suppress(OSError):
                found = path.stat()
                marks.append((found.st_ino, found.st_size, found.st_ctime_ns))
        return marks


def server_context(config: Config) -> ssl.SSLContext:
    certificate, key = config.tls_certificate, config.tls_key
    if certificate is None:
        if key is not None:
            raise SetupError("A TLS key is set, but no certificate")
        certificate, key = config.data / SELF_SIGNED, config.data / _SELF_SIGNED_KEY
        if not certificate.exists():
            for path, pem in zip((key, certificate), _self_sign(config.hostname), strict=True):
                create_file(path, pem)
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(certificate, key, password=b"")
    except OSError as error:
        raise SetupError(
            f"Cannot use the certificate {certificate} with the key {key or certificate}: "
            f"{error.strerror}. Both must be PEM files, and the key must have no passphrase."
        ) from None
    return context


def certificate_files(config: Config) -> dict[str, Callable[[], bytes]]:
    path = config.tls_certificate or config.data / SELF_SIGNED
    return {str(path): path.read_bytes} if config.tls_certificate or path.exists() else {}


def certificate_in_use(context: ssl.SSLContext) -> bytes:
    """What a client is shown, in PEM, which after a renewal is not what the file has.

    A context gives its certificate out only in a handshake, so this makes one in memory.
    """
    trusting = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    trusting.check_hostname, trusting.verify_mode = False, ssl.CERT_NONE
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    client, server = trusting.wrap_bio(down, up), context.wrap_bio(up, down, server_side=True)
    for side in (client, server) * 3:
        with suppress(ssl.SSLWantReadError):
            side.do_handshake()
    return ssl.DER_cert_to_PEM_cert(client.getpeercert(binary_form=True) or b"").encode()


def _self_sign(hostname: str) -> tuple[bytes, bytes]:
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "jmapd, self-signed")])
    hosts = {hostname.encode("idna").decode(), "localhost"}
    names: list[x509.GeneralName] = [x509.DNSName(host) for host in sorted(hosts)]
    names += [x509.IPAddress(ipaddress.ip_address(ip)) for ip in ("127.0.0.1", "::1")]
    now = datetime.now(UTC)
    certificate = (
        x509.CertificateBuilder(subject, subject, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + timedelta(days=3650))
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    private = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return private, certificate.public_bytes(pem)
