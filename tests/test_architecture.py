"""Rules of the code's structure that import-linter cannot express."""

import ast
import re
import subprocess
import sys

from tests.support import ROOT, SAMPLE

SYNTAX_TREES = {path.relative_to(ROOT): ast.parse(path.read_bytes()) for path in (ROOT / "splitkit").rglob("*.py")}


def iterate_nodes(node_type):
    for path, tree in SYNTAX_TREES.items():
        yield from ((f"{path}:{node.lineno}", node) for node in ast.walk(tree) if isinstance(node, node_type))


def test_plain_split_imports_no_optional_feature():
    program = f"import sys, splitkit; splitkit.split({str(SAMPLE)!r}, keys='title,thumb'); print(*sys.modules)"
    optional_pattern = r"splitkit\.(extensions|similarity|profiling|scoring|auditing|values\.datetimes|execution\.dask)"

    modules = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()

    assert "splitkit.splitting.pipeline" in modules
    assert [name for name in modules if re.match(optional_pattern, name)] == []


def test_library_raises_and_catches_only_error_subclasses():
    raised = [location for location, call in iterate_nodes(ast.Call) if ast.unparse(call.func) == "SplitkitError"]
    caught = [
        location
        for location, handler in iterate_nodes(ast.ExceptHandler)
        if handler.type and "SplitkitError" in ast.unparse(handler.type) and not location.startswith("splitkit/cli/")
    ]

    assert raised + caught == []


def test_error_messages_name_flags_only_in_template_strings():
    locations = [
        location
        for location, call in iterate_nodes(ast.Call)
        if ast.unparse(call.func).endswith("Error")
        for argument in call.args
        for part in (argument.values if isinstance(argument, ast.JoinedStr) else [argument])
        if isinstance(part, ast.Constant) and re.search(r"(?<![\w-])--[a-z]", str(part.value))
    ]

    assert locations == []
