"""The templates in fixtures/templates/. Everything put into markup is escaped."""

from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from conformance.harness.report.text import printable
from conformance.harness.system.files import FIXTURES


def render(name: str, /, **values: Any) -> str:
    environment = Environment(
        loader=FileSystemLoader(FIXTURES / "templates"),
        autoescape=not name.endswith(".txt"),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    return printable(environment.get_template(name).render(**values))
