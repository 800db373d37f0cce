"""`jmapd user import`."""

from pathlib import Path
from typing import Annotated

import typer
import webencodings

from capabilities.accounts.addresses import parse_domain
from capabilities.accounts.default_domain import default_domain, set_default_domain
from capabilities.accounts.directory import all_domain_names, domain_id
from capabilities.core.sizes import show_size
from capabilities.user_import.aliases import AliasImport
from capabilities.user_import.formats import check_kinds, numbered_lines
from capabilities.user_import.importing import EXISTING
from capabilities.user_import.users import UserImport
from jmapd.cli.command import Shell, command
from jmapd.cli.output import progress, warn
from jmapd.values import counted
from storage.errors import SetupError

app = typer.Typer()

MAX_FILE_SIZE = 100_000_000
_NOUNS = {
    "users": ("user", "users"),
    "passwords": ("missing password", "missing passwords"),
    "aliases": ("alias", "aliases"),
    "lists": ("list", "lists"),
    "forwards": ("forward", "forwards"),
    "catchAlls": ("catch-all", "catch-alls"),
    "domainAliases": ("domain alias", "domain aliases"),
}


def read_text(path: Path) -> str:
    with path.open("rb") as file:
        if len(raw := file.read(MAX_FILE_SIZE + 1)) > MAX_FILE_SIZE:
            raise SetupError(f"{path} is over the limit of {show_size(MAX_FILE_SIZE)}")
    try:
        text: str = webencodings.decode(raw, "utf-8", "strict")[0]
    except UnicodeError:
        text = "\0"
    if "\0" in text:
        raise SetupError(f"{path} is not UTF-8 text. Give the source file, and not its .db")
    return text


@command(app, "import")
async def import_(
    shell: Shell,
    passwd: Annotated[
        Path | None, typer.Argument(metavar="[PASSWD-FILE]", help="Dovecot's users.")
    ] = None,
    aliases: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Postfix's virtual or aliases map.")
    ] = None,
    domain: Annotated[
        str | None, typer.Option(metavar="NAME", help="The domain of names that have none.")
    ] = None,
    scheme: Annotated[
        str, typer.Option(metavar="NAME", help="Of passwords without {SCHEME}, like PLAIN.")
    ] = "CRYPT",
) -> None:
    """Take over users from Dovecot, with their passwords, and aliases from Postfix."""
    if passwd is None and aliases is None:
        raise SetupError("Name a passwd-file, or a map with --aliases, or both")
    users, mappings = (read_text(path) if path else "" for path in (passwd, aliases))
    if passwd and not any(numbered_lines(users)):
        raise SetupError(f"{passwd} has no users in it")
    check_kinds(users, mappings)
    default = await shell.db.read(default_domain)
    home = default if domain is None else parse_domain(domain)
    logins = UserImport(shell.services, shell.actor, home)
    maps = AliasImport(shell.services, shell.actor, home)
    known = await shell.db.read(all_domain_names)
    with progress("Importing"):
        await logins.add_users(str(passwd), users, scheme.strip("{} "))
        await maps.add_aliases(str(aliases), mappings)
    taken = logins.counts + maps.counts
    new = sorted(await shell.db.read(all_domain_names) - known)
    counts = ", ".join(
        f"{count:,} {nouns[count > 1]}" for k, nouns in _NOUNS.items() if (count := taken[k])
    )
    lines = [f"Imported {counts or 'nothing'}."]
    if existing := taken[EXISTING]:
        lines.append(f"Left {counted(existing, 'line')} that had nothing new.")
    if new:
        lines.append(f"New domains, whose mail now stays here: {', '.join(new)}.")
    # These users' clients will go on signing in without a domain.
    if logins.has_bare_logins and default is None and home in known.union(new):
        await shell.db.write(
            lambda tx: set_default_domain(tx, shell.actor, domain_id(tx, home or ""))
        )
        lines.append(f"{home} is now the default domain.")
    problems = [
        each
        for work in (logins, maps)
        for each in sorted(work.problems, key=lambda problem: problem.line)
    ]
    result: dict[str, object] = {key: taken[key] for key in (*_NOUNS, EXISTING)}
    result |= {"domains": new, "problems": problems}
    shell.report(result, *lines)
    for each in problems:
        warn(f"{each.file}, line {each.line}: {each.text}")
    if problems:
        raise typer.Exit(1)
