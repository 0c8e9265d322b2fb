"""Tools: from functions to schemas, from a model's JSON to arguments, from results to text."""

from .definition import Tool
from .failures import describe
from .functions import as_tool, tool
from .issues import Violation, violation
from .registry import Registry, Toolset
from .results import Unencodable, encode_result
from .shape import Shape, shape_of
from .signatures import ToolContext
from .validation import map_schemas

__all__ = [
    "Registry",
    "Shape",
    "Tool",
    "ToolContext",
    "Toolset",
    "Unencodable",
    "Violation",
    "as_tool",
    "describe",
    "encode_result",
    "map_schemas",
    "shape_of",
    "tool",
    "violation",
]
