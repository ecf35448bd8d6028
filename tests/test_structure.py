"""Rules about the source as a whole."""

import ast
import re
from collections import Counter
from graphlib import TopologicalSorter
from operator import attrgetter
from pathlib import Path

import torch

ROOT = Path(__file__).parents[1]
FOLDERS = {"retrieval": "retrieval", "models": "retrieval.models", "data": "retrieval.data"}
MODULES = {
    ".".join([package, *path.relative_to(ROOT / folder).with_suffix("").parts]).removesuffix(
        ".__init__"
    ): path
    for folder, package in FOLDERS.items()
    for path in (ROOT / folder).rglob("*.py")
}
LEVELS = (
    *(
        "cli",
        "web",
        "demo",
        "training",
        "evaluation",
        "settings",
        "collection",
        "feedback",
        "search",
        "index",
    ),
    *("models", "data", "common", "errors"),
)
# Nothing public names a CPU's instructions, frees the memory of cuBLAS, or ends a failed capture.
PRIVATE = {
    "cpu._is_avx512_bf16_supported": "retrieval.common.devices",
    "_C._cuda_clearCublasWorkspaces": "retrieval.models.pipeline.graphs",
    "_C._cuda_endAllocateToPool": "retrieval.models.pipeline.graphs",
}


def imports(path):
    """Also those inside functions and behind TYPE_CHECKING."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, path
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_no_imports_form_a_cycle():
    def module_of(name):
        return name if name in MODULES else name.rpartition(".")[0]

    graph = {name: set(map(module_of, imports(path))) & MODULES.keys() for name, path in MODULES.items()}
    assert "retrieval.index.base" in graph["retrieval.index.flat"]
    assert set(TopologicalSorter(graph).static_order()) == set(MODULES)  # A CycleError names the modules.


def test_imports_run_down_the_layout():
    def level(name):
        return LEVELS.index(name.split(".")[1])

    inner = {name: path for name, path in MODULES.items() if name != "retrieval"}
    links = {(name, x) for name, path in inner.items() for x in imports(path) if x.startswith("retrieval.")}
    assert any(level(name) < level(other) for name, other in links)
    assert not [(name, other) for name, other in links if level(other) < level(name)]


def test_no_folder_has_much_more_than_a_dozen_modules():
    sizes = Counter(path.parent for path in MODULES.values() if path.name != "__init__.py")
    assert not {folder: size for folder, size in sizes.items() if size > 14}


def test_each_private_name_of_torch_stands_in_one_place_and_exists():
    used = {
        (name, module)
        for module, path in MODULES.items()
        for name in re.findall(r"\btorch\.((?:\w+\.)*_[^\W_][\w.]*)", path.read_text())
    }
    assert used == set(PRIVATE.items())
    for name in PRIVATE:
        assert ("_cuda" in name and not torch.backends.cuda.is_built()) or callable(attrgetter(name)(torch))


def test_no_private_name_of_torch_or_lightning_is_imported():
    names = {name for path in MODULES.values() for name in imports(path)}
    assert "torch.Tensor" in names
    assert not [name for name in names if re.match(r"(torch|lightning).*\._[^_]", name)]
