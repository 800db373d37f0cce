"""Signing in, the directory, push, sharing, connected accounts and imports."""

import base64
import json
import socket
import time

from capabilities.core.wire import utc_date
from conformance.limits.asking import (
    create_all,
    created,
    last_created,
    names,
    set_of,
    status,
    updated,
    whole_if,
)
from conformance.limits.page import CUT, OK, Section
from conformance.limits.server import MOMENT
from tests.harness.connected import eventually
from tests.harness.directory import create
from tests.harness.signing_in import bearer, code_for, signs_in
from tests.harness.user import PASSWORD

signing_in = Section("Signing in")


def _secret(user, secret):
    credentials = {"0": {"@type": "Password", "secret": secret}}
    values = {"@type": "User", "name": f"of{user.number}", "domainId": user.server.domain}
    return created(user.server.admin, "x:Account", **values, credentials=credentials)


def _argon2(kib, passes):
    return f"$argon2id$v=19$m={kib},t={passes},p=1${'a' * 16}${'a' * 32}"


INVALID = "invalidProperties"
signing_in("A new password, at least", INVALID, lambda u, n: _secret(u, "x" * n), step=-1)
signing_in("A new password, at most", INVALID, lambda u, n: _secret(u, "x" * n))
for _name, _step, _hash in [
    ("bcrypt", 1, lambda n: f"$2y${n}${'.' * 53}"),
    ("crypt", 1, lambda n: f"$6$rounds={n}$a${'.' * 86}"),
    ("crypt", 1, lambda n: f"{{PBKDF2}}$1$a${n}${'0' * 40}"),
    ("a salt", 1, lambda n: "{SSHA}" + base64.b64encode(bytes(20 + n)).decode()),
    ("Argon2 memory", 1024, lambda n: _argon2(n // 1024, 1)),
    ("Argon2 memory over", 8192, lambda n: _argon2(n // 8192, 8)),
]:
    signing_in(
        f"Another server's hash: {_name}",
        INVALID,
        lambda u, n, hash_=_hash: _secret(u, hash_(n)),
        step=_step,
    )


def _wait(refusal):
    return f"{round(int(refusal.headers['Retry-After']) / 60)} minutes"


@signing_in("Wrong passwords", "15 minutes")
def _(user, count):
    for guess in names(count - 1):
        assert not signs_in(user.server, user.address, guess)
    answer = user.http("GET", "/jmap/session")
    return OK if answer.status == 200 else _wait(answer)


def _turn_on_totp(user, length=0):
    url = f"otpauth://totp/a?secret={base64.b32encode(bytes(20)).decode()}&b=".ljust(length, "c")
    otp = {"otpUrl": url, "otpCode": code_for(user.server, bytes(20))}
    patch = {"currentSecret": PASSWORD, "otpAuth": otp}
    return updated(user, "x:AccountPassword", "singleton", patch)


@signing_in("Wrong codes", "15 minutes")
def _(user, count):
    assert _turn_on_totp(user) == OK
    *_, last = [user.http("POST", "/api/token", None, {"X-OTP": "1"}) for _ in range(count)]
    return OK if last.status == 401 else _wait(last)


signing_in("A TOTP URL", INVALID, _turn_on_totp)
for _type in "x:AppPassword", "x:ApiKey":
    signing_in(
        "App passwords",
        "overQuota",
        lambda u, n, type_=_type: last_created(u, type_, [{"description": "a"}] * n),
        at=False,
    )
signing_in("A key's", INVALID, lambda u, n: created(u, "x:AppPassword", description="a" * n))


@signing_in("Networks", INVALID)
def _(user, count):
    allowed = set_of(names(count, "192.0.2."))
    return created(user, "x:AppPassword", description="a", allowedIps=allowed)


@signing_in(
    "Session tokens",
    CUT,
    lowered=("capabilities.accounts.credentials.MAX_SESSIONS", 3),
    reachable=True,
)
def _(user, count):
    first, *_ = [user.http("POST", "/api/token").json()["token"] for _ in range(count)]
    return whole_if(user.http("GET", "/jmap/session", None, bearer(first)).status == 200)


push = Section("Push and sharing")


def _subscription(user, **more):
    return {"deviceClientId": "a", "url": f"http://127.0.0.1:{user.server.closed_port}/"} | more


def _subscribed(user, **more):
    return created(user, "PushSubscription", **_subscription(user, **more))


@push("Push subscriptions", "overQuota", at=False)
def _(user, count):
    return last_created(user, "PushSubscription", [_subscription(user)] * count)


@push("New subscriptions", "rateLimit", at=False, costly=True)
def _(user, count):
    for _ in range((count - 1) // 25):
        ids = create_all(user, "PushSubscription", [_subscription(user)] * 25)
        user.call("PushSubscription/set", destroy=ids)
    return _subscribed(user)


@push(
    "Time for", CUT, lowered=("capabilities.push.client._TIMEOUT_SECONDS", MOMENT), at=False, step=0
)
def _(user, seconds):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        began = time.monotonic()
        assert _subscribed(user, url=f"http://127.0.0.1:{silent.getsockname()[1]}/") == OK
        silent.settimeout(15)
        with silent.accept()[0] as pusher:
            pusher.settimeout(15)
            while pusher.recv(4096):
                pass
    return whole_if(time.monotonic() < began + seconds)


push("A `deviceClientId`", INVALID, lambda u, n: _subscribed(u, deviceClientId="a" * n), note="id")
push("A `deviceClientId`", INVALID, lambda u, n: _subscribed(u, types=["a" * n]), note="type")
push("A push URL", INVALID, lambda u, n: _subscribed(u, url=_subscription(u)["url"].ljust(n, "a")))
push("Types", INVALID, lambda u, n: _subscribed(u, types=names(n)))


@push("A subscription's life", CUT)
def _(user, days):
    wanted = _subscription(user, expires=utc_date(int(time.time() + days * 86400 - 60) * 1000))
    id_ = create(user, "PushSubscription", wanted)
    [found] = user.call("PushSubscription/get", ids=[id_])["list"]
    return whole_if(found["expires"] == wanted["expires"])


@push("Sharees", "overQuota", lowered=("capabilities.sharing.grants.MAX_GRANTEES", 1))
def _(user, count):
    sharees = {f"P{user.server.new_user().number}": {"mayReadItems": True} for _ in range(count)}
    return created(user, "Mailbox", name="a", shareWith=sharees)


@push("Share notifications", CUT, lowered=("capabilities.sharing.notifications.MAX_KEPT", 2))
def _(user, count):
    for name in names(count):
        shared = {f"P{user.number}": {"mayReadItems": True}}
        create(user.server.admin, "Mailbox", name=f"{name} {user.number}", shareWith=shared)

    def told():
        return [each["name"] for each in user.call("ShareNotification/get")["list"]]

    eventually(lambda: f"{name} {user.number}" in told() and len(told()) > 1)
    return whole_if(len(told()) == count)


administration = Section("Administration and import")


@administration("A text", "validationFailed")
def _(user, length):
    return updated(user.server.admin, "x:Account", user.account_id, {"description": "a" * length})


@administration("A logo", "validationFailed")
def _(user, length):
    return created(user.server.admin, "x:Tenant", name=f"t{user.number}", logo="a" * length)


@administration("Entries", "validationFailed")
def _(user, count):
    recipients = set_of(f"{name}@example.net" for name in names(count))
    values = {"name": f"list{user.number}", "domainId": user.server.domain}
    return created(user.server.admin, "x:MailingList", **values, recipients=recipients)


def _posted(user, path, **values):
    headers = {"Content-Type": "application/json"}
    return status(user.server.admin.http("POST", path, json.dumps(values), headers))


@administration("A hold's", 400)
def _(user, length):
    return _posted(user, "/api/holds", accountId=user.account_id, matterId="a" * length)


@administration("Audit events", CUT)
def _(user, count):
    return whole_if(
        user.server.admin.call("inbuxa:AuditEvent/query", limit=count)["limit"] == count
    )


administration("Values", 400, lambda u, n: _posted(u, "/api/maintenance/reseal", limit=n))


@administration("The part of an address", "validationFailed")
def _(user, length):
    return updated(user.server.admin, "x:Account", user.account_id, {"name": "a" * length})


@administration("A domain's name", "validationFailed")
def _(user, length):
    return created(user.server.admin, "x:Domain", name=(("a" * 59 + ".") * 4).ljust(length, "a"))
