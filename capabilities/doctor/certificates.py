"""Certificates that have expired, or soon will."""

from collections.abc import Callable, Iterator, Mapping

from cryptography import x509

from capabilities.core.wire import utc_date
from capabilities.doctor.findings import Finding, Severity
from storage.clock import DAY, SECOND

Certificates = Mapping[str, Callable[[], bytes]]
"""For each place that has a certificate, a function that reads it and its chain, in PEM."""

_CHECK = "certificate"
_NOTICE = 14 * DAY
_RENEW = "Renew it. Or remove a self-signed one and its key, and send the server SIGHUP."


def check_certificates(certificates: Certificates, now: int) -> Iterator[Finding]:
    if not certificates:
        fix = "Give --tls-certificate, as `jmapd serve` is given it."
        yield Finding(_CHECK, Severity.REPORT, "Not checked: none is set here.", fix)
    for place, read in certificates.items():
        try:
            chain = x509.load_pem_x509_certificates(read())
        except (OSError, ValueError) as error:
            why = error.strerror if isinstance(error, OSError) else "it has no certificate in PEM"
            fix = "Put the certificate back. Without it the server does not start."
            yield Finding(_CHECK, Severity.CRITICAL, f"{place} cannot be read: {why}.", fix)
        else:
            yield _judge(place, min(chain, key=lambda each: each.not_valid_after_utc), now)


def _judge(place: str, certificate: x509.Certificate, now: int) -> Finding:
    start = int(certificate.not_valid_before_utc.timestamp()) * SECOND
    end = int(certificate.not_valid_after_utc.timestamp()) * SECOND
    what = f"{place} ({certificate.subject.rfc4514_string() or 'no subject'})"
    if end < now:
        return Finding(_CHECK, Severity.CRITICAL, f"{what} expired at {utc_date(end)}.", _RENEW)
    cause = f"{what} expires at {utc_date(end)}."
    # One that lives for days is renewed late, and would otherwise always be near its end.
    if end - now < min(_NOTICE, (end - start) // 4):
        return Finding(_CHECK, Severity.DEGRADED, cause, _RENEW)
    return Finding(_CHECK, Severity.OK, cause)
