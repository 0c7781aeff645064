"""What keeps the plumbing generic, and the modules readable one at a time."""

import ast
import re
from graphlib import TopologicalSorter
from pathlib import Path

import grimp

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


def test_no_modules_import_each_other_in_a_circle():
    """Imports inside functions, and those for the type checker, count too."""
    packages = [path.parent.name for path in ROOT.glob("*/voxelsight*/__init__.py")]
    graph = grimp.build_graph(*packages, cache_dir=None)
    # The package hands out `Client` on first use, and the client reads the package's version.
    graph.remove_import(importer="voxelsight", imported="voxelsight.http.client")
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    order = list(TopologicalSorter(imports).static_order())  # it raises with the circle
    assert order.index("voxelsight.http.results") < order.index("voxelsight.http.client")
