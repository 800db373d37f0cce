"""`jmapd domain`."""

from typing import Annotated

import typer

from capabilities.accounts.addresses import parse_domain
from capabilities.accounts.default_domain import default_domain, set_default_domain
from capabilities.core.wire import Json
from capabilities.directory.by_name import domain_named
from capabilities.directory.domains import Domains
from capabilities.directory.entries import Desk
from jmapd.cli import directory as common
from jmapd.cli import domain_dns
from jmapd.cli.command import Shell, command, read
from jmapd.cli.list import warn_of_unknown
from jmapd.cli.naming import whole
from jmapd.values import is_off, parse_switch
from storage.errors import SetupError

app = typer.Typer()
app.add_typer(domain_dns.app)

Name = Annotated[str, typer.Argument(metavar="DOMAIN", help="Like example.org.")]


@command(app, "add")
async def add(
    shell: Shell, name: Name, about: common.About = None, tenant: common.Tenant = None
) -> None:
    """Add a domain."""

    def act(desk: Desk) -> Json:
        values = {"name": name} | common.given(description=about) | common.in_tenant(desk, tenant)
        return Domains(desk).get(Domains(desk).create(values))

    record = await common.change(shell, act)
    shell.report(record, f"Added {record['name']}.")


@command(app, "edit")
async def edit(
    shell: Shell,
    name: Name,
    about: common.About = None,
    tenant: common.Tenant = None,
    catch_all: Annotated[
        str | None, typer.Option(metavar="ADDRESS|off", help="Where unknown addresses lead.")
    ] = None,
    enabled: Annotated[
        str | None, typer.Option(metavar="on|off", help="Take mail, and let its users sign in.")
    ] = None,
    plus_addresses: Annotated[
        str | None, typer.Option(metavar="on|off", help="Deliver alice+news@ to alice@.")
    ] = None,
    add_alias: Annotated[
        common.Many, typer.Option(metavar="DOMAIN", help="Another name for all its addresses.")
    ] = None,
    remove_alias: Annotated[
        common.Many, typer.Option(metavar="DOMAIN", help="Give up such a name.")
    ] = None,
) -> None:
    """Change a domain. Moved into a tenant, it takes its accounts and lists along."""
    patch = common.given(description=about)
    if catch_all is not None:
        patch["catchAllAddress"] = (
            None if is_off(catch_all) else await shell.db.read(whole, catch_all)
        )
    if enabled is not None:
        patch["isEnabled"] = read("--enabled", parse_switch, enabled)
    if plus_addresses is not None:
        is_on = read("--plus-addresses", parse_switch, plus_addresses)
        patch["subAddressing"] = {"@type": "Enabled" if is_on else "Disabled"}
    for names, value in (add_alias, True), (remove_alias, None):
        patch |= {f"aliases/{parse_domain(each)}": value for each in names or ()}

    def act(desk: Desk) -> Json:
        old = Domains(desk).get(id_ := domain_named(desk.tx, name))
        if absent := set(map(parse_domain, remove_alias or ())).difference(old["aliases"]):
            raise SetupError(f"{min(absent)} is not an alias of {old['name']}")
        return common.edited(Domains(desk), id_, patch | common.in_tenant(desk, tenant))

    record = await common.change(shell, act)
    shell.report(record, f"Changed {record['name']}.")
    if target := patch.get("catchAllAddress"):
        await warn_of_unknown(shell, [target])


@command(app, "rename")
async def rename(
    shell: Shell, name: Name, new: common.NewName, drop_old: common.DropOld = False
) -> None:
    """Give a domain, and so every address in it, a new name."""

    def act(desk: Desk) -> Json:
        old = Domains(desk).get(id_ := domain_named(desk.tx, name))
        if parse_domain(new) == old["name"]:
            raise SetupError(f"{old['name']} is its name already")
        kept = {} if drop_old else {f"aliases/{old['name']}": True}
        return common.edited(Domains(desk), id_, {"name": new} | kept)

    record = await common.change(shell, act)
    fate = "no longer takes mail" if drop_old else "stays as an alias"
    shell.report(record, f"Renamed {name} to {record['name']}. The old name {fate}.")


@command(app, "default")
async def default(
    shell: Shell, name: Annotated[str | None, typer.Argument(metavar="[DOMAIN|off]")] = None
) -> None:
    """Show or set the domain of user names that have none."""
    if name is not None:
        await shell.db.write(
            lambda tx: set_default_domain(
                tx, shell.actor, None if is_off(name) else domain_named(tx, name)
            )
        )
    found = await shell.db.read(default_domain)
    done = f"A bare user name is in {found}." if found else "There is no default domain."
    shell.report({"defaultDomain": found}, done)


@command(app, "delete")
async def delete(shell: Shell, name: Name) -> None:
    """Delete a domain that has no addresses left."""
    await common.change(shell, lambda desk: Domains(desk).destroy(domain_named(desk.tx, name)))
    shell.report({"deleted": name}, f"Deleted {name}.")


@command(app, "list")
async def list_(shell: Shell) -> None:
    """List the domains."""
    await common.listing(
        shell,
        lambda desk: Domains(desk).everything(),
        ("NAME", "STATE", "TENANT", "CATCH-ALL", "ALIASES"),
        lambda each, names: (
            each["name"],
            "on" if each["isEnabled"] else "off",
            names[each["memberTenantId"]],
            each["catchAllAddress"],
            " ".join(each["aliases"]),
        ),
    )
