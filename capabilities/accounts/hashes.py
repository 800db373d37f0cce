"""Password hashes as other servers store them: `{SCHEME}text`, or a crypt string alone."""

import base64
import hashlib
import hmac
import re
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import Any

from cryptography.exceptions import InvalidKey
from cryptography.hazmat.primitives.kdf.argon2 import Argon2i, Argon2id

from storage.errors import invalid

# Anyone can have a hash computed by trying to sign in, so its cost is bounded.
MAX_BCRYPT_COST = 15
MAX_CRYPT_ROUNDS = 1_000_000
MAX_ARGON2_KIB = 1024 * 1024
MAX_ARGON2_WORK = 4 * MAX_ARGON2_KIB
_BCRYPT_BYTES = 72

_SCHEME = re.compile(r"\{([A-Z0-9-]{1,30})(?:\.(HEX|B64|BASE64))?\}(.*)", re.I | re.S)
_ARGON2 = re.compile(
    r"\$argon2(id?)\$v=19\$m=(\d{1,9}),t=([1-9]\d{0,3}),p=[1-9]\d?\$[\w+/]{11,200}\$[\w+/]{16,200}",
    re.ASCII,
)
_BCRYPT = re.compile(r"\$2[aby]\$(0[4-9]|[123]\d)\$[./A-Za-z0-9]{21}[.Oeu][./A-Za-z0-9]{31}")
_ANY_HASH = re.compile(r"\{[A-Z][A-Z0-9.-]{1,36}\}\S{8,}|\$[a-z0-9-]{1,20}\$\S+\$[\w./+=-]{20,}")
_CRYPT_SCHEMES = {"CRYPT", "MD5", "MD5-CRYPT", "SHA256-CRYPT", "SHA512-CRYPT", "BLF-CRYPT"}
_CRYPT_SCHEMES |= {"ARGON2", "ARGON2I", "ARGON2ID"}
_PLAIN_SCHEMES = {"PLAIN", "CLEAR", "CLEARTEXT"}
_PASSLIB_NAMES = {"$1$": "md5_crypt", "$5$": "sha256_crypt", "$6$": "sha512_crypt"}
_PBKDF2 = re.compile(r"\{PBKDF2\}\$1\$([!-#%-~]{1,200})\$([1-9]\d{0,9})\$([0-9a-f]{40})", re.ASCII)
# These hold the digest of the password and any salt, and then the salt.
_SALTED = {"SSHA": "sha1", "SSHA256": "sha256", "SSHA512": "sha512", "SMD5": "md5"}
_DIGESTS = _SALTED | {"SHA": "sha1", "SHA1": "sha1", "SHA256": "sha256", "SHA512": "sha512"}
_DIGESTS |= dict.fromkeys(("MD5", "PLAIN-MD5", "LDAP-MD5"), "md5")
_MAX_SALT = 64


def plain_password(text: str) -> str | None:
    """The password itself, where a file holds it under a scheme such as `{PLAIN}`."""
    found = _SCHEME.fullmatch(text)
    return found[3] if found and found[1].upper() in _PLAIN_SCHEMES and not found[2] else None


def looks_hashed(text: str) -> bool:
    return _ANY_HASH.fullmatch(text) is not None


def scheme_of(text: str) -> str | None:
    return found[1].upper() if (found := _SCHEME.fullmatch(text)) else None


def recognise(text: str) -> str | None:
    """A hash in the form that `matches` takes, or None if the text is not one that we verify."""
    if found := _SCHEME.fullmatch(text):
        scheme, encoding, text = found[1].upper(), (found[2] or "").upper(), found[3]
        # To Dovecot, MD5 is either a crypt string or a bare digest.
        if scheme in _DIGESTS and not text.startswith("$"):
            return _digest_form(scheme, encoding, text)
        if scheme not in _CRYPT_SCHEMES:
            text = f"{{{scheme}}}{text}"
    if found := _ARGON2.fullmatch(text):
        memory, passes = int(found[2]), int(found[3])
        if memory < 8:
            return None
        is_affordable = memory <= MAX_ARGON2_KIB and memory * passes <= MAX_ARGON2_WORK
    elif found := _BCRYPT.fullmatch(text):
        is_affordable = int(found[1]) <= MAX_BCRYPT_COST
    elif found := _PBKDF2.fullmatch(text):
        is_affordable = int(found[2]) <= MAX_CRYPT_ROUNDS
    else:
        try:
            parsed = _passlib_handler(text).from_string(text)
        except (LookupError, ValueError):
            return None
        if parsed.checksum is None:
            return None
        is_affordable = getattr(parsed, "rounds", 0) <= MAX_CRYPT_ROUNDS
    if not is_affordable:
        raise invalid("The hash would take too much time or memory to verify", "secret")
    return text


def _digest_form(scheme: str, encoding: str, text: str) -> str | None:
    """Without a salt, the length tells hex from base64."""
    size, is_salted = hashlib.new(_DIGESTS[scheme]).digest_size, scheme in _SALTED
    is_hex = encoding == "HEX" if encoding or is_salted else len(text) == 2 * size
    try:
        raw = bytes.fromhex(text) if is_hex else base64.b64decode(text, validate=True)
    except ValueError:
        return None
    fits = size < len(raw) <= size + _MAX_SALT if is_salted else len(raw) == size
    return f"{{{scheme}}}{base64.b64encode(raw).decode()}" if fits else None


def _passlib_handler(text: str) -> Any:
    for prefix, name in _PASSLIB_NAMES.items():
        if text.startswith(prefix):
            return getattr(import_module("passlib.hash"), name)
    raise LookupError


def matches(password: bytes, stored: str) -> bool:
    """Slow. `stored` is what `recognise` gave."""
    # A crypt string cannot stand for a password with a NUL in it, and the libraries say so.
    with suppress(InvalidKey, ValueError):
        if found := _ARGON2.fullmatch(stored):
            verify: Callable[[bytes, str], None]
            verify = (Argon2id if found[1] == "id" else Argon2i).verify_phc_encoded
            verify(password, stored)
            return True
        if _BCRYPT.fullmatch(stored):
            import bcrypt

            # Other servers ignored the rest of a longer password.
            return bcrypt.checkpw(password[:_BCRYPT_BYTES], stored.encode())
        if found := _PBKDF2.fullmatch(stored):
            key = hashlib.pbkdf2_hmac("sha1", password, found[1].encode(), int(found[2]))
            return hmac.compare_digest(key.hex(), found[3])
        if found := _SCHEME.fullmatch(stored):
            raw, digest = base64.b64decode(found[3]), hashlib.new(_DIGESTS[found[1]], password)
            digest.update(raw[digest.digest_size :])
            return hmac.compare_digest(digest.digest(), raw[: digest.digest_size])
        return bool(_passlib_handler(stored).verify(password, stored))
    return False
