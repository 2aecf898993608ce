"""Write type stubs of the compiled modules to build/stubs, where mypy looks for them.

An argument's type comes from its annotation, from its C type, or from the `hold` call that takes
its data. A result's type comes from its annotation, or is None if nothing is returned. Whatever
the source leaves open is Any. An annotation may name Floats, Ints, Bools, Any and the classes that
its module defines or cimports; the compiler ignores it.

This needs Cython but no compiler. Wheels carry no stubs, since every compiled module is private.
"""

import re
import shutil
from pathlib import Path

from Cython.Compiler import ExprNodes, Nodes
from Cython.Compiler.TreeFragment import parse_from_strings

KERNELS = Path("fastcrf/_kernels")
STUBS = Path("build/stubs")
IMPORTS = ["import enum", "from typing import Any", "from fastcrf._core.types import *"]

SCALARS = {
    "bint": "bool",
    **dict.fromkeys(["double", "float", "real"], "float"),
    **dict.fromkeys(["char", "int", "long", "size_t", "Py_ssize_t"], "int"),
    **{f"{sign}int{bits}_t": "int" for sign in ("", "u") for bits in (8, 16, 32, 64)},
}
BUILTINS = {
    "bytes": "bytes",
    "str": "str",
    "dict": "dict[Any, Any]",
    "list": "list[Any]",
    "tuple": "tuple[Any, ...]",
    "void": "None",
}


def read(path):
    """Return a file's source, with each include replaced by the file that it names."""

    def included(match):
        beside = path.parent / match[1]
        return read(beside if beside.exists() else KERNELS / match[1])

    return re.sub(r'(?m)^include "(.*)"', included, path.read_text("utf-8"))


def statements(node):
    """List the statements of a body, which the parser nests or leaves bare."""
    if isinstance(node, Nodes.StatListNode):
        return [inner for statement in node.stats for inner in statements(statement)]
    return [node] if node else []


def descendants(node):
    """Yield a node and all the nodes under it."""
    yield node
    for name in node.child_attrs:
        children = getattr(node, name, None)
        for child in children if isinstance(children, list) else [children]:
            if isinstance(child, Nodes.Node):
                yield from descendants(child)


def type_name(node):
    """Return the name in a C type, such as `double` in `const double[::1]`."""
    for inner in descendants(node):
        if isinstance(inner, Nodes.CSimpleBaseTypeNode | ExprNodes.NameNode):
            return inner.name
    return None


def array_of(item):
    """Return the type of a NumPy array whose items have this C type."""
    if item == "uint8_t":
        return "Bools | Ints"
    return {"float": "Floats", "int": "Ints"}.get(SCALARS.get(item), "Any")


def held_arrays(function):
    """Map each name in a call `hold(name, sizeof(item))` to the type of that array."""
    found = {}
    for node in descendants(function.body):
        match node:
            case ExprNodes.SimpleCallNode(
                function=ExprNodes.AttributeNode(attribute="hold"),
                args=[ExprNodes.NameNode(name=name), ExprNodes.SizeofNode() as size],
            ):
                item = getattr(size, "base_type", None) or size.operand
                found[name] = array_of(type_name(item))
    return found


def may_be_none(name, function, is_array):
    """Return whether a function compares an argument with None, or hands an array on unread."""
    for node in descendants(function.body):
        match node:
            case ExprNodes.PrimaryCmpNode(operand2=ExprNodes.NoneNode()):
                uses = [node.operand1]
            case ExprNodes.SimpleCallNode() if is_array:
                uses = node.args
            case _:
                continue
        if any(isinstance(use, ExprNodes.NameNode) and use.name == name for use in uses):
            return True
    return False


def returns_value(function):
    """Return whether a function returns or yields anything."""
    return any(
        isinstance(node, ExprNodes.YieldExprNode)
        or (isinstance(node, Nodes.ReturnStatNode) and node.value)
        for node in descendants(function.body)
    )


def indented(lines):
    return [f"    {line}" for line in lines or ["..."]]


class Stub:
    """The stub of one module. With a `namespace`, its names are members of a class of that name."""

    def __init__(self, source, declarations="", namespace=None):
        self.namespace = namespace
        self.body = statements(parse_from_strings("source", source).body)
        declared = statements(parse_from_strings("pxd", declarations, level="module_pxd").body)
        self.members = {
            node.class_name: statements(node.body)
            for node in declared
            if isinstance(node, Nodes.CClassDefNode)
        }
        self.classes = {}  # how the stub spells each class that the source can name
        self.modules = set()
        prefix = f"{namespace}." if namespace else ""
        for node in declared + self.body:
            match node:
                case (
                    Nodes.CClassDefNode(class_name=name)
                    | Nodes.PyClassDefNode(name=name)
                    | Nodes.CEnumDefNode(name=str(name), create_wrapper=1)
                ):
                    self.classes[name] = prefix + name
                case Nodes.FromCImportStatNode(module_name=module) if module.startswith("fastcrf"):
                    self.modules.add(module)
                    for _, name, alias in node.imported_names:
                        self.classes[alias or name] = f"{module}.{name}"

    def text(self):
        """Return the whole stub."""
        lines = [line for node in self.body for line in self.declare(node, in_class=False)]
        if self.namespace:
            lines = [f"class {self.namespace}:", *indented(lines)]
        imports = [*IMPORTS, *(f"import {module}" for module in sorted(self.modules))]
        return "\n".join([*imports, *lines, ""])

    def declare(self, node, in_class):
        """Return the lines for what Python can see of one statement."""
        match node:
            case Nodes.CClassDefNode(class_name=name) | Nodes.PyClassDefNode(name=name):
                bases = [self.classes.get(base.name, base.name) for base in node.bases.args]
                members = self.members.get(name, []) + statements(node.body)
                lines = [line for member in members for line in self.declare(member, in_class=True)]
                return [f"class {name}({', '.join(bases)}):", *indented(lines)]
            case Nodes.CDefExternNode():
                return [line for own in statements(node.body) for line in self.declare(own, False)]
            case Nodes.CEnumDefNode(name=None, create_wrapper=1):
                return [f"{item.name}: int" for item in node.items]
            case Nodes.CEnumDefNode(create_wrapper=1):
                members = [f"{item.name} = ..." for item in node.items]
                return [f"class {node.name}(enum.IntEnum):", *indented(members)]
            case Nodes.CVarDefNode(visibility="readonly" | "public"):
                return [f"{own.name}: {self.type_of(node.base_type)}" for own in node.declarators]
            case Nodes.SingleAssignmentNode(lhs=ExprNodes.NameNode(name=name)) if name.isupper():
                return [f"{name}: Any"]
            case Nodes.DefNode(name="__cinit__" | "__dealloc__"):
                return []
            case Nodes.DefNode():
                return self.function(node, node.name, node.args, self.result(node), in_class)
            case Nodes.CFuncDefNode(overridable=1, declarator=head):
                result = self.type_of(node.base_type)
                return self.function(node, head.base.name, head.args, result, in_class)
        return []

    def function(self, node, name, arguments, result, in_class):
        """Return the lines that declare a function or a method."""
        parts = []
        for argument in arguments:
            if argument.kw_only and "*" not in parts:
                parts.append("*")
            parts.append(self.argument(argument, node))
        decorators = {getattr(own.decorator, "name", None) for own in node.decorators or []}
        if self.namespace and not in_class:
            decorators.add("staticmethod")
        marks = [f"@{mark}" for mark in decorators & {"staticmethod", "classmethod", "property"}]
        return [*marks, f"def {name}({', '.join(parts)}) -> {result}: ..."]

    def argument(self, node, function):
        """Return an argument of a function, as its signature spells it."""
        name = node.declarator.declared_name() or node.base_type.name
        if name in ("self", "cls"):
            return name
        if node.annotation:
            kind = self.annotation(node.annotation)
        else:
            kind = held_arrays(function).get(name) or self.type_of(node.base_type)
            is_optional = may_be_none(name, function, is_array=kind.endswith(("Floats", "Ints")))
            if is_optional or isinstance(node.default, ExprNodes.NoneNode):
                kind += " | None"
        return f"{name}: {kind}" + (" = ..." if node.default else "")

    def result(self, function):
        if function.return_type_annotation:
            return self.annotation(function.return_type_annotation)
        return "Any" if returns_value(function) else "None"

    def annotation(self, node):
        return re.sub(r"\w+", lambda word: self.classes.get(word[0], word[0]), node.string.value)

    def type_of(self, c_type):
        """Return the Python type that a C type converts to."""
        name = type_name(c_type)
        if any(isinstance(node, Nodes.MemoryViewSliceTypeNode) for node in descendants(c_type)):
            return array_of(name)
        return (SCALARS | BUILTINS | self.classes).get(name, "Any")


def write(path, stub):
    target = STUBS / path.with_suffix(".pyi")
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_text(stub.text(), "utf-8")


if __name__ == "__main__":
    shutil.rmtree(STUBS, ignore_errors=True)
    for path in Path("fastcrf").rglob("*.pyx"):
        header = path.with_suffix(".pxd")
        write(path, Stub(read(path), read(header) if header.exists() else ""))
    # Each build of the engine is a module, so the type of them all is a class that holds its names.
    engine = read(KERNELS / "engine.pxi") + read(KERNELS / "float64_only.pxi")
    write(KERNELS / "engine", Stub(engine, namespace="Engine"))
