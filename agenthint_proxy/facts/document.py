"""A JSON object, such as the status or a report."""

from typing import Any

Document = dict[str, Any]
