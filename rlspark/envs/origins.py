"""Reads the user's source, without running it, to see which libraries' names a value is made from.

For `def make(): return TimeLimit(Walker())`, those of `make` are `gymnasium.wrappers.TimeLimit` and `gymnasium.Env`.
"""

import ast
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from importlib.util import resolve_name

from rlspark.runtime.bundle import File

# Attributes whose value is made of what their owner is.
_PASS_THROUGH = ("unwrapped", "as_env", "get")
# A loop with `node = node.parent` would lengthen a chain of attributes for ever.
_LONGEST_CHAIN = 6


class _Scope:
    """What each name of a module, a class or a function is ever set to. A text stands for an import."""

    def __init__(self, node: ast.AST, package: str, outer: "_Scope | None" = None) -> None:
        self.node, self.package, self.outer = node, package, outer
        self.values: defaultdict[str, list[ast.AST | str]] = defaultdict(list)
        self.results: list[ast.AST] = [node.body] if isinstance(node, ast.Lambda) else []
        if isinstance(node, ast.FunctionDef) and node.returns:
            self.results.append(node.returns)
        self._read(node)

    def _read(self, parent: ast.AST) -> None:
        for node in ast.iter_child_nodes(parent):
            match node:
                case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
                    self.values[name].append(node)
                    continue
                case ast.Assign(targets=targets, value=value):
                    self._bind(targets, value)
                case (
                    ast.AnnAssign(target=target, value=ast.expr() as value)
                    | ast.NamedExpr(target=target, value=value)
                    | ast.For(target=target, iter=value)
                    | ast.withitem(optional_vars=ast.expr() as target, context_expr=value)
                ):
                    self._bind([target], value)
                case ast.arguments():
                    pairs = zip(reversed([*node.posonlyargs, *node.args]), reversed(node.defaults), strict=False)
                    for argument, default in [*pairs, *zip(node.kwonlyargs, node.kw_defaults, strict=True)]:
                        self.values[argument.arg] += [default] if default else []
                case ast.Import() | ast.ImportFrom():
                    with suppress(ImportError):  # Python reports it, if the module is ever run
                        self._import(node)
                case ast.Return(value=ast.expr() as value):
                    self.results.append(value)
            self._read(node)

    def _bind(self, targets: Sequence[ast.expr], value: ast.expr) -> None:
        for target in targets:
            match target:
                case ast.Name(id=name) | ast.Subscript(value=ast.Name(id=name)):
                    self.values[name].append(value)
                case ast.Tuple(elts=parts) if isinstance(value, ast.Tuple):
                    for part, each in zip(parts, value.elts, strict=False):
                        self._bind([part], each)
                case ast.Tuple(elts=parts):
                    self._bind(parts, value)

    def _import(self, node: ast.Import | ast.ImportFrom) -> None:
        for alias in node.names:
            if isinstance(node, ast.ImportFrom):
                base = resolve_name("." * node.level + (node.module or ""), self.package)
                self.values[alias.asname or alias.name].append(f"{base}.{alias.name}")
            else:
                imported = alias.name if alias.asname else alias.name.partition(".")[0]
                self.values[alias.asname or imported].append(imported)


class Origins:
    """`modules` are the user's own, by name."""

    def __init__(self, modules: dict[str, File]) -> None:
        self._modules = modules
        self._scopes: dict[tuple[object, _Scope | None], _Scope] = {}
        self._seen: set[object] = set()

    def of(self, dotted: str) -> Iterator[str]:
        """The libraries' names behind a module's member, or behind what calling it returns. Each comes up once."""
        parts = dotted.split(".")
        for cut in range(len(parts) - 1, 0, -1):
            if (name := ".".join(parts[:cut])) in self._modules:
                return self._of_name(tuple(parts[cut:]), self._module_scope(name))
        return iter([dotted])

    def _module_scope(self, name: str) -> _Scope:
        if (name, None) not in self._scopes:
            module = self._modules[name]
            package = name if module.is_package else name.rpartition(".")[0]
            self._scopes[name, None] = _Scope(ast.parse(module.content, module.path), package)
        return self._scopes[name, None]

    def _inside(self, node: ast.AST, outer: _Scope) -> _Scope:
        return self._scopes.setdefault((node, outer), _Scope(node, outer.package, outer))

    def _of_name(self, chain: tuple[str, ...], scope: _Scope) -> Iterator[str]:
        if (chain, scope) in self._seen or len(chain) > _LONGEST_CHAIN:
            return
        self._seen.add((chain, scope))
        name, attributes = chain[0], chain[1:]
        if name in scope.values:
            yield from self._of_each(scope.values[name], attributes, scope)
        elif name in ("cls", "self") and isinstance(scope.node, ast.ClassDef) and scope.outer:
            yield from self._of_value(scope.node, attributes, scope.outer)
        else:
            for everything in scope.values.get("*", ()):
                yield from self.of(".".join([str(everything).removesuffix(".*"), *chain]))
            yield from self._of_name(chain, scope.outer) if scope.outer else ()

    def _of_each(self, nodes: Iterable[ast.AST | str], attributes: tuple[str, ...], scope: _Scope) -> Iterator[str]:
        for node in nodes:
            yield from self._of_value(node, attributes, scope)

    def _of_value(self, node: ast.AST | str, attributes: tuple[str, ...], scope: _Scope) -> Iterator[str]:
        match node:
            case str():
                yield from self.of(".".join([node, *attributes]))
            case ast.Name(id=name):
                yield from self._of_name((name, *attributes), scope)
            case ast.Attribute(value=owner, attr=name):
                yield from self._of_value(owner, attributes if name in _PASS_THROUGH else (name, *attributes), scope)
            case ast.ClassDef(bases=bases):
                inner, member = self._inside(node, scope), attributes or ("__call__",)
                yield from self._of_name(member, inner) if member[0] in inner.values else ()
                yield from self._of_each(bases, attributes, scope)
            case ast.FunctionDef() | ast.Lambda():
                inner = self._inside(node, scope)
                yield from self._of_each(inner.results, attributes, inner)
            case ast.Call(func=function, args=arguments):
                called = list(self._of_value(function, attributes, scope))
                yield from called
                # A wrapper passes its argument on. `rlspark.train` and the like give something else.
                if not any(name.startswith("rlspark.") for name in called):
                    yield from self._of_each(arguments, attributes, scope)
            case _:
                yield from self._of_each(ast.iter_child_nodes(node), attributes, scope)
