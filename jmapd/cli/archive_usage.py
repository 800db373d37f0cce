"""`jmapd archive usage`."""

from typing import Annotated

import typer

from capabilities.core.sizes import show_size
from capabilities.recovery.usage import account_usage, totals
from jmapd.cli.command import Shell, command
from jmapd.cli.naming import account_named
from jmapd.cli.output import print_json, print_table, say
from jmapd.values import counted

app = typer.Typer()


@command(app, "usage")
async def usage(
    shell: Shell,
    user: Annotated[str | None, typer.Argument(metavar="[USER]", help="Only this one.")] = None,
) -> None:
    """Show what each account and its archive take up, the largest archive first."""
    only = None if user is None else [await shell.db.read(account_named, user)]
    found = list((await shell.db.read(account_usage, shell.actor, only)).values())
    total = totals(found)
    if shell.json:
        print_json({"total": total, "accounts": found})
        return
    rows = [
        (
            each["emailAddress"] + (" (deleted)" if each["isDeleted"] else ""),
            show_size(each["usedSize"]),
            each["archivedItems"],
            show_size(each["archivedSize"]),
        )
        for each in found
    ]
    print_table(("ACCOUNT", "IN USE", "ARCHIVED ITEMS", "ARCHIVED SIZE"), rows)
    if user is None:
        say(
            f"In all: {show_size(total['usedSize'])} in use, {show_size(total['archivedSize'])} "
            f"in {counted(total['archivedItems'], 'archived item')}, and "
            f"{show_size(total['deletedAccountsSize'])} in "
            f"{counted(total['deletedAccounts'], 'deleted account')}."
        )
