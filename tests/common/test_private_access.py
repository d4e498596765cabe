"""Only the adapter modules may access private attributes of SB3 and Gymnasium."""

import ast

from tests.support.paths import REPOSITORY_ROOT

PACKAGE_DIRECTORY = REPOSITORY_ROOT / "sb3_robust"
ADAPTER_PATHS = [PACKAGE_DIRECTORY / f"common/{name}_internals.py" for name in ("sb3", "gymnasium")]
STANDARD_LIBRARY_NAMES = {"_replace", "_asdict", "_exit", "_getframe", "_SubParsersAction"}
TORCH_NAMES = {
    "_modules",
    "_parameters",
    "_validate_args",
    *(f"_{kind}_hooks" for kind in ("forward", "forward_pre", "backward", "backward_pre", "post_accumulate_grad")),
    *(f"_optimizer_step_{stage}_hooks" for stage in ("pre", "post")),
}


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def is_self_or_super(node):
    return ast.unparse(node) in ("self", "cls", "super()")


def find_private_attributes(tree):
    return [node for node in ast.walk(tree) if isinstance(node, ast.Attribute) and is_private(node.attr)]


def find_defined_names(tree):
    names = {node.name for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)}
    assignment_targets = [node for node in ast.walk(tree) if isinstance(getattr(node, "ctx", None), ast.Store)]
    names |= {node.id for node in assignment_targets if isinstance(node, ast.Name)}
    return names | {
        node.attr for node in assignment_targets if isinstance(node, ast.Attribute) and is_self_or_super(node.value)
    }


def test_private_library_attributes_are_accessed_only_in_adapters():
    trees = {path: ast.parse(path.read_bytes()) for path in PACKAGE_DIRECTORY.rglob("*.py")}
    adapter_attributes = [node for path in ADAPTER_PATHS for node in find_private_attributes(trees.pop(path))]
    library_names = {node.attr for node in adapter_attributes if not is_self_or_super(node.value)}
    assert {"_last_obs", "_get_obs"} <= library_names
    allowed_names = STANDARD_LIBRARY_NAMES.union(TORCH_NAMES, *map(find_defined_names, trees.values())) - library_names

    violations = []
    for path, tree in trees.items():
        called_nodes = {node.func for node in ast.walk(tree) if isinstance(node, ast.Call)}
        for node in find_private_attributes(tree):
            is_protected_method_call = node in called_nodes and is_self_or_super(node.value)
            if node.attr not in allowed_names and not is_protected_method_call:
                violations.append(f"{path.relative_to(REPOSITORY_ROOT)}:{node.lineno}: {ast.unparse(node)}")
    assert violations == []
