"""A run as one self-contained page. Every value is escaped, and the page allows no script."""

import base64
import json
from typing import Any

import jinja2


def report(**content: Any) -> str:
    """`content` holds the names that templates/report.html uses."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("jaxlsq.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["png"] = lambda data: (
        "data:image/png;base64," + base64.b64encode(data).decode()
    )
    environment.filters["json"] = lambda value: json.dumps(value, indent=2, ensure_ascii=False)
    return environment.get_template("report.html").render(content)
