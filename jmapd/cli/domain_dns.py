"""`jmapd domain dns`."""

from typing import Annotated
from urllib.parse import urlsplit

import typer

from capabilities.submission.dns import dns_records
from jmapd.cli.command import Shell, command
from jmapd.cli.output import warn
from jmapd.config import Config

app = typer.Typer()


def _endpoints(config: Config) -> dict[str, tuple[str, int]]:
    """By SRV service, those that are on."""
    ports = {
        "jmap": config.https_port,
        "imaps": config.imaps_port,
        "imap": config.imap_port,
        "submissions": config.submissions_port,
        "submission": config.submission_port,
        "pop3s": config.pop3s_port,
        "sieve": config.managesieve_port,
    }
    endpoints = {service: (config.hostname, port) for service, port in ports.items() if port}
    url = urlsplit(config.public_url or "")
    if url.scheme == "https" and url.hostname:
        endpoints["jmap"] = url.hostname, url.port or 443
    return endpoints


@command(app, "dns")
async def dns(
    shell: Shell,
    domain: Annotated[str | None, typer.Argument(help="One domain, instead of all.")] = None,
) -> None:
    """Print the DNS records to publish: MX, SPF, DKIM, DMARC and SRV."""
    records = await dns_records(shell.services, shell.actor, domain, _endpoints(shell.config))
    if not records:
        warn("There are no domains yet. Adding a user makes theirs.")
    elif shell.config.hostname == "localhost":
        warn("These name localhost. Set JMAPD_HOSTNAME to the server's public name.")
    shell.report(records, *(record.zone_line() for record in records))
