"""The operator's settings, each declared once: a flag, a JMAPD_* variable and a TOML key."""

import ipaddress
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Annotated, NamedTuple, get_type_hints
from urllib.parse import urlsplit

import msgspec

from jmapd.values import (
    is_off,
    parse_count,
    parse_duration,
    parse_retention,
    parse_size,
    parse_switch,
)
from storage.clock import HOUR, SECOND
from storage.space import DEFAULT_RESERVE

CONFIG_FILE = "jmapd.toml"
MAX_WORKERS = 64


class Form(NamedTuple):
    """How a setting is written. `parse` raises a ValueError that does not repeat the value."""

    name: str
    parse: Callable[[str], object]


def _port(text: str) -> int | None:
    if is_off(text):
        return None
    if not re.fullmatch(r"\d{1,5}", text) or int(text) > 65535:
        raise ValueError("write a port from 0 to 65535, or off")
    return int(text)


def _limit(text: str) -> int:
    if not (count := parse_count(text)):
        raise ValueError("write a number above 0")
    return count


def _workers(text: str) -> int:
    if not re.fullmatch("[0-9]{1,4}", text) or not 1 <= int(text) <= MAX_WORKERS:
        raise ValueError(f"write a number from 1 to {MAX_WORKERS}")
    return int(text)


def _patience(text: str) -> int:
    if (length := parse_duration(text)) > HOUR:
        raise ValueError("write a duration of at most an hour, like 20s")
    return length


def _ip_address(text: str) -> str:
    with suppress(ValueError):
        return str(ipaddress.ip_address(text.lower().replace("localhost", "127.0.0.1").strip("[]")))
    raise ValueError("write an IP address with no port, like 127.0.0.1, 0.0.0.0 or ::")


def _hostname(text: str) -> str:
    with suppress(UnicodeError):
        name = text.removesuffix(".").lower().encode("idna").decode()
        if len(name) < 254 and re.fullmatch(r"[\w-]+(\.[\w-]+)*", name):
            return name
    raise ValueError("write a host's name, like mail.example.org")


def _web_address(text: str) -> str:
    with suppress(ValueError):
        url = urlsplit(text)
        plain = not re.search(r"[\s@?#]", text)
        if url.scheme in ("http", "https") and url.hostname and url.port != 0 and plain:
            return f"{url.scheme}://{url.netloc.lower()}{url.path.rstrip('/')}"
    raise ValueError("write a URL like https://mail.example.org")


def _database(text: str) -> str:
    # What follows the first @ would be taken for the host, and could show in an error.
    if re.match(r"postgres[^@]*@[^/?]*@", text):
        raise ValueError("write an @ in the user's name or password as %40")
    return text


def _items(text: str) -> list[str]:
    return [] if is_off(text) else text.replace(",", " ").split()


def _networks(text: str) -> tuple[str, ...]:
    with suppress(ValueError):
        return tuple(str(ipaddress.ip_network(item, strict=False)) for item in _items(text))
    raise ValueError("write IP addresses or networks, like 127.0.0.1,10.0.0.0/8")


def _port_names(text: str) -> tuple[str, ...]:
    if text.lower() == "all":
        return ()
    known = [name for name in PORTS if name != "metrics"]
    if not (names := _items(text.lower())) or not set(names) <= set(known):
        raise ValueError(f"write all, or some of {', '.join(known)}")
    return tuple(names)


def _origins(text: str) -> tuple[str, ...]:
    return tuple(item if item == "*" else _web_address(item) for item in _items(text))


def _lifetime(text: str) -> int | None:
    return None if text.lower() == "forever" else parse_duration(text)


def _reserve(text: str) -> int:
    return 0 if is_off(text) else parse_size(text)


def _log_level(text: str) -> str:
    if (level := text.lower()) not in ("debug", "info", "warning", "error"):
        raise ValueError("write debug, info, warning or error")
    return level


def _log_format(text: str) -> str:
    if (form := text.lower()) not in ("text", "json"):
        raise ValueError("write text or json")
    return form


def _path(text: str) -> Path:
    try:
        return Path(text).expanduser()
    except RuntimeError:
        raise ValueError("that user has no home folder") from None


SWITCH = Form("", parse_switch)
_DIR = Form("DIR", _path)
_FILE = Form("FILE", _path)
_URL = Form("URL", str)
_TEXT = Form("TEXT", str)
_IP = Form("IP", _ip_address)
_PORT = Form("PORT|off", _port)
_LIMIT = Form("N", _limit)


class Config(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Durations are in milliseconds. A port of None is not listened on."""

    data: Annotated[Path, _DIR, "The folder for the store and its keys."]
    database: Annotated[
        str | None, Form("URL", _database), "A postgresql:// URL, in place of SQLite."
    ] = None
    blobs: Annotated[str | None, _URL, "A folder or an s3:// URL for large messages."] = None
    master_key: Annotated[Path | None, _FILE, "The master key, if not DIR/master.key."] = None
    disk_reserve: Annotated[
        int, Form("SIZE|off", _reserve), "The free space below which new content is refused."
    ] = DEFAULT_RESERVE
    backups: Annotated[Path | None, _DIR, "The folder of backups that /api works on."] = None
    hostname: Annotated[
        str, Form("NAME", _hostname), "The server's name in greetings and trace fields."
    ] = "localhost"
    admin: Annotated[str, Form("ADDRESS", str), "The admin that a first start makes."] = (
        "admin@example.org"
    )
    keep_deleted: Annotated[
        int | None,
        Form("DURATION", parse_retention),
        "How long deleted things are kept, where no retention was ever stored.",
    ] = None

    workers: Annotated[int, Form("N", _workers), "How many processes serve the ports."] = 1
    stop_timeout: Annotated[
        int, Form("DURATION", _patience), "How long a stop waits for what is in flight."
    ] = 20 * SECOND

    listen: Annotated[str, _IP, "Where the listeners bind, but for LMTP and metrics."] = "127.0.0.1"
    lmtp_listen: Annotated[str, _IP, "Where LMTP binds. It trusts whoever connects."] = "127.0.0.1"
    any_ports: Annotated[bool, SWITCH, "Let the system choose every port that is on."] = False
    http_port: Annotated[int | None, _PORT, "JMAP over HTTP."] = 8080
    https_port: Annotated[int | None, _PORT, "JMAP over HTTPS."] = 8443
    imap_port: Annotated[int | None, _PORT, "IMAP with STARTTLS."] = 1143
    imaps_port: Annotated[int | None, _PORT, "IMAP over TLS."] = 1993
    smtp_port: Annotated[int | None, _PORT, "SMTP for incoming mail."] = 2525
    lmtp_port: Annotated[int | None, _PORT, "LMTP for mail from an MTA."] = 2424
    submission_port: Annotated[int | None, _PORT, "Submission with STARTTLS."] = 1587
    submissions_port: Annotated[int | None, _PORT, "Submission over TLS."] = 1465
    pop3_port: Annotated[int | None, _PORT, "POP3 with STLS."] = 1110
    pop3s_port: Annotated[int | None, _PORT, "POP3 over TLS."] = 1995
    managesieve_port: Annotated[int | None, _PORT, "ManageSieve with STARTTLS."] = 4190
    metrics_port: Annotated[int | None, _PORT, "Metrics and health, with no sign-in."] = None
    metrics_listen: Annotated[str, _IP, "Where that port binds."] = "127.0.0.1"
    tls_certificate: Annotated[Path | None, _FILE, "The certificate and its chain, in PEM."] = None
    tls_key: Annotated[Path | None, _FILE, "Its key, if that is a file of its own."] = None

    public_url: Annotated[
        str | None, Form("URL", _web_address), "Where clients reach JMAP, behind a proxy."
    ] = None
    trusted_proxies: Annotated[
        tuple[str, ...], Form("NETWORKS", _networks), "Proxies whose forwarding fields count."
    ] = ()
    proxy_protocol: Annotated[
        tuple[str, ...], Form("NETWORKS", _networks), "Proxies that send a PROXY header first."
    ] = ()
    proxy_protocol_ports: Annotated[
        tuple[str, ...], Form("NAMES", _port_names), "The ports on which they do, if not all."
    ] = ()
    cors_origins: Annotated[
        tuple[str, ...], Form("ORIGINS", _origins), "Web pages that may call JMAP, or off."
    ] = ("*",)
    max_connections_per_account: Annotated[int, _LIMIT, "Open connections for one account."] = 2500
    max_anonymous_per_address: Annotated[
        int, _LIMIT, "Connections from one address that have not signed in."
    ] = 200

    schedules: Annotated[bool, SWITCH, "Start the scheduled clean-ups on this node."] = True
    relay: Annotated[str | None, _URL, "The SMTP server that takes mail for the outside."] = None
    keep_sent: Annotated[
        int | None,
        Form("DURATION", _lifetime),
        "How long the bytes of a send are kept, if not forever.",
    ] = None
    push_anywhere: Annotated[bool, SWITCH, "Allow plain HTTP and private push URLs."] = False
    connect_anywhere: Annotated[bool, SWITCH, "Allow connected accounts on private hosts."] = False
    connect_ca: Annotated[Path | None, _FILE, "More authorities to trust for those, in PEM."] = None
    google_client_id: Annotated[str | None, _TEXT, "The OAuth client for Google."] = None
    google_client_secret: Annotated[str | None, _TEXT, "Its secret."] = None
    microsoft_client_id: Annotated[str | None, _TEXT, "The OAuth client for Microsoft."] = None
    microsoft_client_secret: Annotated[str | None, _TEXT, "Its secret."] = None
    sieve_before: Annotated[
        Path | None, _FILE, "A script to run before each user's, in place of the spam rule."
    ] = None
    log_level: Annotated[str, Form("LEVEL", _log_level), "debug, info, warning or error."] = "info"
    log_format: Annotated[str, Form("FORMAT", _log_format), "text, or json for JSON lines."] = (
        "text"
    )
    file: Path | None = None
    """What --config named. It is no setting itself."""

    @property
    def settings_file(self) -> Path:
        return self.file or self.data / CONFIG_FILE

    def __repr__(self) -> str:
        """Leave out the URLs, which can hold passwords."""
        return f"Config(data={self.data!r})"


class Setting(NamedTuple):
    name: str
    default: object
    form: Form
    help: str

    @property
    def flag(self) -> str:
        return f"--{self.name.replace('_', '-')}"

    @property
    def variable(self) -> str:
        return f"JMAPD_{self.name.upper()}"


_HINTS = get_type_hints(Config, include_extras=True)
SETTINGS = {
    field.name: Setting(
        field.name, None if field.required else field.default, *_HINTS[field.name].__metadata__
    )
    for field in msgspec.structs.fields(Config)
    if field.name != "file"
}
PORTS = [name.removesuffix("_port") for name in SETTINGS if name.endswith("_port")]
