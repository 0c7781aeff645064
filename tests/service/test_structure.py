"""What keeps the plumbing generic."""

import ast
import re
from pathlib import Path

from voxelsight.planning.catalogue.steps import STEPS

ROOT = Path(__file__).parents[2]


def kinds_named_in(source):
    """As a whole string, or anywhere for a kind that is no plain word, as `report` is."""
    strings = {node.value for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Constant)}
    words = set(re.findall(r"\w+(?:-\w+)+", source))
    return (strings | words) & STEPS.keys()


def test_the_store_the_api_and_the_worker_name_no_step():
    assert kinds_named_in("if job.kind == 'compare': ...  # train-generator") == {
        "compare",
        "train-generator",
    }
    files = [file for top in ("store", "api", "worker") for file in (ROOT / top).rglob("*.py")]
    named = {file.name: kinds for file in files if (kinds := kinds_named_in(file.read_text()))}
    assert len(files) > 50
    assert not named, "declare the rule in the step's catalogue entry"
