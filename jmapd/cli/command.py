"""What every command shares: the options that find the store, and the way to report."""

import inspect
import os
import pwd
import re
import sys
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from functools import wraps
from typing import Annotated, Any, TypeVar

import typer
import uvloop

from capabilities.accounts.permissions import operator
from capabilities.services import Services
from jmapd.cli.location import open_located
from jmapd.cli.output import plain, print_json, say, warn
from jmapd.cli.settings import STORE_SETTINGS, NoDataFolder, load_config
from jmapd.config import CONFIG_FILE, SETTINGS, SWITCH, Config, Setting
from storage.actor import Actor
from storage.db.database import Database
from storage.errors import SetupError

T = TypeVar("T")
Command = Callable[..., None]

UserName = Annotated[str, typer.Argument(metavar="USER", help="The user's address, or an alias.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask on a terminal.")]
Json = Annotated[bool, typer.Option("--json", help="Report in JSON.")]


@dataclass(frozen=True)
class Shell:
    """An open store, and the operator who is at it."""

    services: Services
    config: Config
    actor: Actor
    json: bool

    @property
    def db(self) -> Database:
        return self.services.store.db

    def report(self, value: object, *lines: str) -> None:
        """Print the value for --json, and otherwise the lines."""
        if self.json:
            print_json(value)
        else:
            say(*lines)


def read(option: str, parse: Callable[[str], T], text: str) -> T:
    """Parse an option's value, naming the option if that fails."""
    try:
        return parse(text)
    except ValueError as error:
        raise SetupError(f"Invalid {option} {text[:80]!r}: {error}") from None


def confirm(question: str, yes: bool) -> None:
    """On a terminal, ask before something is destroyed."""
    asks = not yes and sys.stdin.isatty() and sys.stderr.isatty()
    if asks and not typer.confirm(plain(question), err=True):
        warn("Nothing was destroyed.")
        raise typer.Exit(1)


def current_operator() -> Actor:
    try:
        return operator(pwd.getpwuid(os.getuid()).pw_name)
    except KeyError:
        return operator(f"uid {os.getuid()}")


def _parameter(name: str, kind: Any, default: object, option: Any) -> inspect.Parameter:
    only = inspect.Parameter.KEYWORD_ONLY
    return inspect.Parameter(name, only, default=default, annotation=Annotated[kind, option])


def _flag(setting: Setting) -> inspect.Parameter:
    if setting.form is SWITCH:
        both = f"{setting.flag}/--no-{setting.flag[2:]}"
        return _parameter(setting.name, bool | None, None, typer.Option(both, help=setting.help))
    default = f" Default: {setting.default}." if isinstance(setting.default, str | int) else ""
    option = typer.Option(setting.flag, metavar=setting.form.name, help=setting.help + default)
    return _parameter(setting.name, str | None, None, option)


def configured(
    names: Iterable[str], *more: inspect.Parameter, needs_data: bool = True
) -> Callable[[Command], Command]:
    """Give a command a flag for each of these settings. It gets the `Config` first.

    Unless it `needs_data`, that is None where no data folder is named.
    """
    flags = [_flag(SETTINGS[name]) for name in names]
    about = f"A TOML file of settings, if not DIR/{CONFIG_FILE}."
    file = typer.Option("--config", metavar="FILE", help=about)

    def decorate(function: Command) -> Command:
        @wraps(function)
        def run(config_file: str | None, **arguments: Any) -> None:
            typed = {flag.name: arguments.pop(flag.name) for flag in flags}
            try:
                config = load_config(typed, config_file)
            except NoDataFolder:
                if needs_data:
                    raise
                config = None
            function(config, **arguments)

        _, *own = inspect.signature(function, eval_str=True).parameters.values()
        parameters = [*own, *more, *flags, _parameter("config_file", str | None, None, file)]
        run.__dict__["__signature__"] = inspect.Signature(parameters)
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run

    return decorate


def command(
    app: typer.Typer,
    name: str,
    *,
    migrate: bool = False,
    set_up: bool = True,
    settings: Iterable[str] = (),
) -> Callable[[Callable[..., Awaitable[None]]], Command]:
    """Register `async def function(shell, ...)`. It gains --data, --json and their kin."""
    json = inspect.Parameter("json", inspect.Parameter.KEYWORD_ONLY, default=False, annotation=Json)

    def decorate(function: Callable[..., Awaitable[None]]) -> Command:
        @wraps(function)
        def run(config: Config, json: bool, **arguments: Any) -> None:
            async def main() -> None:
                async with open_located(config, migrate=migrate, set_up=set_up) as services:
                    await function(Shell(services, config, current_operator(), json), **arguments)

            uvloop.run(main())

        # Left to itself, typer cuts a long summary short.
        summary = re.split(r"(?<=\.)\s", function.__doc__ or "")[0]
        register = app.command(name, short_help=summary)
        return register(configured([*STORE_SETTINGS, *settings], json)(run))

    return decorate
