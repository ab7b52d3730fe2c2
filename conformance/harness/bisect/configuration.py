"""The package indexes and certificates that the user has set up for pip or uv."""

import configparser
import os
import sys
from pathlib import Path
from typing import Any

import platformdirs
from pypi_simple import PYPI_SIMPLE_ENDPOINT

from conformance.harness.core.errors import UsageError
from conformance.harness.system.files import read_text, read_toml


def _pip_files() -> list[Path]:
    """In pip's order, in which a later file overrides an earlier one."""
    name, named = "pip.ini" if os.name == "nt" else "pip.conf", os.environ.get("PIP_CONFIG_FILE")
    if named == os.devnull:
        return []
    system = [platformdirs.site_config_path("pip", False), Path("/etc")]
    user = [
        Path.home() / ".pip",
        Path.home() / ".config/pip",
        platformdirs.user_config_path("pip", False, roaming=True),
    ]
    files = [folder / name for folder in (*system, *user, Path(sys.prefix))]
    return [file for file in (*files, Path(named or "")) if file.is_file()]


def _pip_setting(name: str) -> str | None:
    found: dict[tuple[str, str], str] = {}
    for file in _pip_files():
        parser = configparser.RawConfigParser(strict=False)
        try:
            parser.read_string(read_text(file))
        except configparser.Error as error:  # its message quotes the line, which may hold a password
            raise UsageError(f"{file} is not a valid configuration file. Fix it, or pass --index-url.") from error
        for section in parser.sections():
            found |= {(section.lower(), key.replace("_", "-")): value for key, value in parser.items(section)}
    variable = os.environ.get(f"PIP_{name.upper().replace('-', '_')}")
    return variable or found.get(("install", name)) or found.get(("global", name))


def _uv_files() -> list[Path]:
    """The user's, then the system's. On macOS uv uses the folders of Linux.

    Those of macOS and Windows follow uv's documentation, and are tested on Linux only.
    """
    if sys.platform == "win32":
        user, system = [os.environ.get("APPDATA")], [os.environ.get("PROGRAMDATA")]
    else:
        user = [os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")]
        system = [*(os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":"), "/etc"]
    levels = [[Path(folder, "uv", "uv.toml") for folder in folders if folder] for folders in (user, system)]
    return [file for files in levels if (file := next(filter(Path.is_file, files), None))]


def _uv_project() -> dict[str, Any]:
    """The nearest uv.toml or [tool.uv], from the working folder upwards."""
    for folder in (Path.cwd(), *Path.cwd().parents):
        if (file := folder / "uv.toml").is_file():
            return read_toml(file)
        if (file := folder / "pyproject.toml").is_file() and "uv" in (tools := read_toml(file).get("tool", {})):
            return tools["uv"]
    return {}


def _uv_tables() -> list[dict[str, Any]]:
    """In the order of `uv pip`, for which any file's [pip] comes before every file's top level."""
    if named := os.environ.get("UV_CONFIG_FILE"):
        tables = [read_toml(Path(named))] if os.path.isfile(named) else []
    elif os.environ.get("UV_NO_CONFIG", "").lower() in ("1", "true", "yes", "on"):
        tables = []
    else:
        tables = [_uv_project(), *map(read_toml, _uv_files())]
    return [*(table.get("pip", {}) for table in tables), *tables]


def _uv_indexes() -> tuple[list[str | None], list[str]]:
    """What the files give as the main index, the strongest first, and the extra ones."""
    tables = _uv_tables()
    listed = [each for table in tables for each in table.get("index", []) if "url" in each and not each.get("explicit")]
    defaults = [index["url"] for index in listed if index.get("default")]
    extra = [index["url"] for index in listed if not index.get("default")]
    extra += [url for table in tables for url in table.get("extra-index-url", [])]
    return [*defaults, *(table.get("index-url") for table in tables)], extra


def configured_indexes() -> list[str]:
    """The main index, then the extra ones. Variables override files."""
    variables = [os.environ.get(name) for name in ("PIP_INDEX_URL", "UV_DEFAULT_INDEX", "UV_INDEX_URL")]
    defaults, extra = _uv_indexes()
    main = next(filter(None, [*variables, _pip_setting("index-url"), *defaults]), PYPI_SIMPLE_ENDPOINT)
    for text in (_pip_setting("extra-index-url"), os.environ.get("UV_INDEX"), os.environ.get("UV_EXTRA_INDEX_URL")):
        # uv allows name=URL.
        extra += [word.partition("=")[2] if "=" in word.partition(":")[0] else word for word in (text or "").split()]
    return list(dict.fromkeys([main.strip(), *extra]))


def certificates() -> str | None:
    named = (os.environ.get("REQUESTS_CA_BUNDLE"), os.environ.get("SSL_CERT_FILE"), _pip_setting("cert"))
    return next(filter(None, named), None)
