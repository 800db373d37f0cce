"""`jmapd connect`."""

from typing import Annotated

import typer

from capabilities.connected import accounts, authorizing, connecting
from capabilities.connected.accounts import Connected, Preferences
from capabilities.connected.checks import claim
from capabilities.connected.connecting import Login, checked
from capabilities.connected.credentials import locked
from capabilities.connected.poller import run_check
from capabilities.connected.records import shown
from capabilities.core.access import Access
from capabilities.core.wire import Json
from jmapd.cli.command import Shell, UserName, command
from jmapd.cli.naming import account_named
from jmapd.cli.output import print_json, print_table
from jmapd.cli.passwords import FromStdin
from jmapd.cli.remotes import copying, parse_host, remote_password
from storage.db.tx import Tx
from storage.errors import Refusal, SetupError

app = typer.Typer()

_SETTINGS = "connect_anywhere", "connect_ca", "public_url"
_STATES = {"reconnectNeeded": "reconnect needed"}

Which = Annotated[str, typer.Argument(metavar="ADDRESS", help="The connected address, or its id.")]
Imap = Annotated[str | None, typer.Option(metavar="URL", help="Like imaps://imap.example.net.")]
Smtp = Annotated[str | None, typer.Option(metavar="URL", help="Like smtps://smtp.example.net.")]
Username = Annotated[str | None, typer.Option(metavar="NAME", help="If it is not the address.")]
Name = Annotated[str | None, typer.Option(metavar="TEXT", help="What to call it.")]
Alert = Annotated[bool | None, typer.Option("--alert/--no-alert", help="Tell of new mail there.")]
Mirror = Annotated[bool | None, typer.Option("--mirror/--no-mirror", help="Copy every folder.")]
Send = Annotated[bool | None, typer.Option("--send/--no-send", help="Send through its server.")]


def _given(**values: object) -> Json:
    return {name: value for name, value in values.items() if value is not None}


def _chosen(name: str | None, alert: bool | None, mirror: bool | None, send: bool | None) -> Json:
    access = None if send is None else "send" if send else "read"
    return _given(name=name, alert=alert, mirror=mirror, access=access)


def _hosts(imap: str | None, smtp: str | None) -> Json:
    return _given(imap=imap and parse_host("imap", imap), smtp=smtp and parse_host("smtp", smtp))


def _jobs(its: Connected) -> list[str]:
    return ["alert"] * its.alert + ["mirror"] * its.mirror + ["send"] * (its.access == "send")


def _open(tx: Tx, shell: Shell, user: str) -> Access:
    access = Access(shell.actor, account_named(tx, user))
    access.lock(tx)
    return access


def _find(tx: Tx, user: str, which: str) -> Connected:
    wanted, known = which.strip().lower(), accounts.load_all(tx, account_named(tx, user)).values()
    found = [each for each in known if wanted in (each.address, shown(each)["id"].lower())]
    if len(found) != 1:
        problem = "is connected more than once: give an id" if found else "is not connected"
        raise Refusal("notFound", f"{which} {problem}. See `jmapd connect list`.")
    return found[0]


async def _link(shell: Shell, user: str, provider: str | None, target: Preferences | int) -> None:
    url = await shell.db.write(
        lambda tx: authorizing.begin(tx, shell.services, _open(tx, shell, user), provider, target)
    )
    shell.report({"url": url}, "While the server runs, open this within 15 minutes:", url)


@command(app, "add", settings=_SETTINGS)
async def add(
    shell: Shell,
    user: UserName,
    address: Annotated[
        str, typer.Argument(metavar="ADDRESS|google|microsoft", help="The mailbox elsewhere.")
    ],
    imap: Imap = None,
    smtp: Smtp = None,
    username: Username = None,
    from_stdin: FromStdin = False,
    name: Name = None,
    alert: Alert = None,
    mirror: Mirror = None,
    send: Send = None,
    folder: Annotated[
        str | None, typer.Option(metavar="NAME", help="Mirror into this, not under the address.")
    ] = None,
    merge: Annotated[
        bool, typer.Option("--merge", help="Mirror into the user's own folders.")
    ] = False,
) -> None:
    """Connect a mailbox that lives elsewhere."""
    if merge and folder:
        raise SetupError("Give either --merge or --folder")
    place = {"folder": None} if merge else _given(folder=folder)
    wanted = checked(_chosen(name, alert, mirror, send) | place, Preferences)
    if (provider := address.lower()) in ("google", "microsoft"):
        if imap or smtp or username:
            raise SetupError(f"{address} takes no --imap, --smtp or --username")
        return await _link(shell, user, provider, wanted)
    if imap is None:
        raise SetupError("Name the mailbox's server with --imap")
    await shell.db.read(account_named, user)
    login = _hosts(imap, smtp) | _given(address=address, username=username)
    login["password"] = remote_password(username or address, from_stdin)
    new = await connecting.verify_login(shell.services, checked(login, Login))
    made = await shell.db.write(
        lambda tx: connecting.connect(tx, shell.services.store, _open(tx, shell, user), new, wanted)
    )
    idle = " It does nothing until `jmapd connect set` gives it --mirror, --alert or --send."
    shell.report(shown(made), f"Connected {made.address}.{'' if _jobs(made) else idle}")


@command(app, "list")
async def list_(shell: Shell, user: UserName) -> None:
    """Show a user's connected accounts, and how each is doing."""
    known = await shell.db.read(lambda tx: accounts.load_all(tx, account_named(tx, user)))
    if shell.json:
        return print_json([shown(each) for each in known.values()])
    rows = []
    for its in known.values():
        does = ", ".join(_jobs(its)) or "nothing"
        state = _STATES.get(its.status, its.status) + (f": {its.problem}" if its.problem else "")
        copied = f"{its.messages_done:,} of {its.messages_total:,}" if its.mirror else ""
        copied += f", {its.messages_skipped:,} skipped" * bool(copied and its.messages_skipped)
        rows.append((shown(its)["id"], its.address, its.provider, does, copied, state))
    print_table(("ID", "ADDRESS", "PROVIDER", "DOES", "MIRRORED", "STATUS"), rows)


@command(app, "set")
async def set_(
    shell: Shell,
    user: UserName,
    which: Which,
    name: Name = None,
    alert: Alert = None,
    mirror: Mirror = None,
    send: Send = None,
) -> None:
    """Change what a connection does."""
    checked(changes := _chosen(name, alert, mirror, send), Preferences)

    def unit(tx: Tx) -> Connected:
        accounts.prefer(tx, _open(tx, shell, user), _find(tx, user, which).id, changes)
        return _find(tx, user, which)

    its = await shell.db.write(unit)
    shell.report(shown(its), f"Changed {its.address}.")


@command(app, "reconnect", settings=_SETTINGS)
async def reconnect(
    shell: Shell,
    user: UserName,
    which: Which,
    imap: Imap = None,
    smtp: Smtp = None,
    username: Username = None,
    from_stdin: FromStdin = False,
) -> None:
    """Sign in again, after a changed password or a revoked grant."""
    old, changes = await shell.db.read(_find, user, which), _hosts(imap, smtp)
    changes |= _given(username=username)
    if old.provider != "imap" and not changes:
        return await _link(shell, user, None, old.id)
    if old.provider == "imap":
        changes["password"] = remote_password(username or old.address, from_stdin)
    new = await connecting.verify_login(shell.services, connecting.login_again(old, changes))
    async with locked(shell.services.store, old.account_id, old.id) as lock:
        await shell.db.write(lambda tx: connecting.reconnect(tx, _open(tx, shell, user), lock, new))
    its = await shell.db.read(accounts.load, old.account_id, old.id)
    shell.report(shown(its), f"Reconnected {its.address}.")


@command(app, "check", settings=_SETTINGS)
async def check(shell: Shell, user: UserName, which: Which) -> None:
    """Check for new mail now, and bring a mirror up to date."""
    its = await shell.db.read(_find, user, which)
    if claimed := await shell.db.write(claim, (its.account_id, its.id), early=True):
        with copying(its.address) as show:
            await run_check(shell.services, claimed, show)
        its = await shell.db.read(accounts.load, its.account_id, its.id)
    if its.status != "ok":
        raise Refusal("connectionFailed", f"{_STATES.get(its.status, its.status)}: {its.problem}")
    if not claimed:
        busy = "is being checked already. `jmapd connect list` shows how far that is."
        why = busy if its.alert or its.mirror else "has neither --alert nor --mirror"
        raise Refusal("conflict", f"{its.address} {why}")
    counts = f" {its.messages_done:,} of {its.messages_total:,} are mirrored." * its.mirror
    skipped = f" {its.messages_skipped:,} could not be stored." * bool(its.messages_skipped)
    shell.report(shown(its), f"Checked {its.address}.{counts}{skipped}")


@command(app, "remove")
async def remove(shell: Shell, user: UserName, which: Which) -> None:
    """Forget a connection and its credential. The mail stays, here and there."""
    its = await shell.db.read(_find, user, which)
    async with locked(shell.services.store, its.account_id, its.id) as lock:
        await shell.db.write(lambda tx: connecting.remove(tx, _open(tx, shell, user), lock))
    shell.report({"removed": shown(its)["id"]}, f"Removed {its.address}.")
