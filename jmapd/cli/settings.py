"""Settings from flags, then JMAPD_* variables, then a TOML file."""

import difflib
import json
import os
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from jmapd.config import CONFIG_FILE, SETTINGS, Config, Setting
from storage.errors import SetupError
from storage.store import URL_START

STORE_SETTINGS = ("data", "database", "blobs", "master_key")
_MAX_FILE = 1024 * 1024


class NoDataFolder(SetupError):
    pass


def load_config(flags: Mapping[str, Any], file: str | None) -> Config:
    """`flags` holds what was typed for each setting, and None for those left out."""
    values = {}
    for name, setting in SETTINGS.items():
        if (typed := flags.get(name)) is not None:
            values[name] = _parse(setting, typed, setting.flag, Path())
        elif typed := os.environ.get(setting.variable, "").strip():
            values[name] = _parse(setting, typed, setting.variable, Path())
    if file := file or os.environ.get("JMAPD_CONFIG"):
        values = _read_file(Path(file)) | values | {"file": Path(file).absolute()}
    elif "data" in values and (values["data"] / CONFIG_FILE).exists():
        values = _read_file(values["data"] / CONFIG_FILE) | values
    if "data" not in values:
        raise NoDataFolder("Name the data folder with --data DIR, JMAPD_DATA or --config FILE")
    if values["data"].is_file():
        raise SetupError(f"The setting data names a file, {values['data']}, and needs a folder")
    return Config(**values)


def misspelled_variables() -> Iterator[tuple[str, str]]:
    """Each JMAPD_* variable that is nearly a setting, with that setting's variable.

    Others pass: Kubernetes and Docker make such names for a service called jmapd.
    """
    known = [*SETTINGS, "config"]
    for variable in os.environ:
        name = variable.removeprefix("JMAPD_").lower()
        if variable.startswith("JMAPD_") and name not in known:
            for near in difflib.get_close_matches(name, known, 1, cutoff=0.8):
                yield variable, f"JMAPD_{near.upper()}"


def portable_settings(file: bytes) -> bytes:
    """A file of settings, without those that would lead to the store that it came from."""
    try:
        table = tomllib.loads(file.decode("utf-8-sig"))
    except (UnicodeError, tomllib.TOMLDecodeError):
        return b""
    return "".join(
        f"{key} = {json.dumps(value, ensure_ascii=False, default=str)}\n"
        for key, value in table.items()
        if key.lower().replace("-", "_") not in STORE_SETTINGS
    ).encode()


def _read_file(path: Path) -> dict[str, Any]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(_MAX_FILE + 1)
        if len(text) > _MAX_FILE:
            raise SetupError(f"{path} is over 1 MiB, too large for a file of settings")
        table = tomllib.loads(text)
    except UnicodeError:
        raise SetupError(f"{path} is not UTF-8, which TOML requires: save it as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise SetupError(f"{path} is not valid TOML: {error}") from None
    values = {}
    for key, value in table.items():
        name = key.lower().replace("-", "_")
        if isinstance(value, dict):
            raise SetupError(f"{path} has a section [{key}]: settings go at the top, under none")
        if name not in SETTINGS:
            near = difflib.get_close_matches(name, SETTINGS, 1)
            hint = f". Did you mean {near[0]}?" if near else ""
            raise SetupError(f"{path}: there is no setting {key}{hint}")
        if name in values:
            raise SetupError(f"{path} sets {name} twice")
        values[name] = _parse(SETTINGS[name], value, f"{key} in {path}", path.parent)
    return values


def _parse(setting: Setting, typed: object, where: str, folder: Path) -> Any:
    """A relative path starts from `folder`. No error repeats the value: it may be a secret."""
    text = (",".join(map(str, typed)) or "off") if isinstance(typed, list) else str(typed).strip()
    try:
        if not text or "\0" in text:
            raise ValueError("the value is empty, or holds a NUL")
        value = setting.form.parse(text)
    except ValueError as error:
        raise SetupError(f"Invalid {where}: {error}") from None
    if isinstance(value, Path):
        return (folder / value).absolute()
    # These are remembered, and must mean the same from any other working folder.
    if setting.name == "blobs" and not URL_START.match(text):
        return str((folder / os.path.expanduser(text)).absolute())  # noqa: PTH111
    if setting.name == "database" and text.startswith("sqlite:///"):
        return f"sqlite:///{(folder / text.removeprefix('sqlite:///')).absolute()}"
    return value
