"""Classify a bug report by forcing one tool call. The model is scripted, so no key is needed."""

import json
from typing import Literal

import rai
from rai.testing import ScriptedModel, call


@rai.tool
def classify_bug(
    component: Literal["importer", "exporter", "editor"],
    severity: Literal["low", "medium", "high"],
) -> None:
    """File a bug report.

    Args:
        component: The part of the product that is at fault.
        severity: High if data is lost.
    """


model = ScriptedModel([call("classify_bug", component="importer", severity="high")])
report = "Importing a CSV file silently drops every row after the first thousand."
arguments = rai.Client(model).call_tool(report, classify_bug)
print(json.dumps(arguments, separators=(",", ":")))
