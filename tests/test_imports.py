"""Import rules that import-linter's contracts in pyproject.toml cannot express."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).parents[1]
PACKAGES = ("cli", "common", "distributed", "envs", "experiments", "policies", "tune_configs")


@pytest.fixture(scope="module")
def imports_by_module():
    """The dotted names that each module imports, inside functions and for type checking too."""
    imports = {}
    for path in (path for name in PACKAGES for path in (REPOSITORY / name).rglob("*.py")):
        parts = path.relative_to(REPOSITORY).with_suffix("").parts
        names = imports[".".join(["warband", *parts]).removesuffix(".__init__")] = set()
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                names.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                names.update(f"{node.module}.{alias.name}" for alias in node.names)
    return imports


def test_modules_have_no_import_cycle(imports_by_module):
    graph = {
        module: {name if name in imports_by_module else name.rpartition(".")[0] for name in names}
        for module, names in imports_by_module.items()
    }
    assert "warband.common.errors" in graph["warband.envs.checks"]
    TopologicalSorter(graph).prepare()  # raises CycleError, with the cycle


def test_only_ray_compat_imports_private_ray_modules_or_mock(imports_by_module):
    def is_restricted(name):
        is_private = "._" in name or "internal_kv" in name
        return name.startswith("unittest.mock") or (name.startswith("ray.") and is_private)

    importers = {m for m, names in imports_by_module.items() if any(map(is_restricted, names))}
    assert importers == {"warband.distributed.ray_compat"}
