"""docs/extending.md shows each hook as the code has it."""

import ast
import inspect
import re

import pytest

from cpe_core import assignment, parts
from cpe_core.models.backbone import MapBackbone
from tests.runs import ROOT

CLASSES = [MapBackbone, assignment.Seeds, assignment.Targets]
CLASSES += [x for x in vars(parts).values() if inspect.isclass(x) and x.__module__ == parts.__name__]


def outline(node):
    """A class's bases, decorators, fields and methods' signatures, without comments or bodies."""
    node.body = [item for item in node.body if not isinstance(item, ast.Expr)]
    for item in node.body:
        if isinstance(item, ast.FunctionDef):
            item.body = [ast.Pass()]
    return ast.unparse(node)


@pytest.mark.parametrize("hook", CLASSES, ids=lambda hook: hook.__name__)
def test_the_page_gives_the_full_signature(hook):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/extending.md").read_text(), re.DOTALL)
    nodes = (node for block in blocks for node in ast.parse(block).body)
    shown = [outline(node) for node in nodes if isinstance(node, ast.ClassDef) and node.name == hook.__name__]
    assert shown == [outline(ast.parse(inspect.getsource(hook)).body[0])]
