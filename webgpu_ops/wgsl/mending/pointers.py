"""Pass only pointers to whole function or private variables, as naga needs.

It aborts on a pointer to a member or an element, and rejects one into any other memory. Such a call
goes to a copy of the function, which takes the variable and the indices and makes the pointer anew.
Loads that uniforms.py must mend are found on the same walk.
"""

import re
from dataclasses import replace

from ..layout import Repeated, Scalar, Type, spelling
from ..syntax.constants import Constants
from ..syntax.declarations import Declaration, Function, Module, parse
from ..syntax.expressions import Expression
from ..syntax.scopes import Scope
from ..syntax.statements import Statement, parse_body
from ..syntax.tokens import Edit, SourceError, apply_edits, spell, tokenize
from ..syntax.type_rules import Pointer, plain, pointee
from .paths import LOCAL_SPACES, Path, Shape, Step
from .uniforms import loader

_UNKNOWN = "?"  # for a type that cannot be spelled
Shapes = tuple[Shape | None, ...]  # for each parameter


def with_pointers_mended(module: Module) -> Module:
    """The module itself if it needs nothing. naga must have accepted all but its parameters."""
    edits, additions = _Specializer(module).run()
    if not edits:
        return module
    lines, origins = apply_edits(module.source, edits).split("\n"), {}
    for first, text in additions:
        for offset, line in enumerate(text.split("\n")):
            lines.append(line)
            origins[len(lines)] = first + offset
    source = "\n".join(lines)
    tokens = [each._replace(line=origins.get(each.line, each.line)) for each in tokenize(source)]
    return replace(parse(source, tokens), origins=origins)


class _Specializer:
    def __init__(self, module: Module) -> None:
        self._module = module
        self._constants = Constants(module, {})
        self._scope = Scope(self._constants)
        self._edits: dict[Edit, None] = {}
        self._copies: dict[tuple[str, Shapes], str] = {}
        self._pending: list[tuple[Function, Shapes, str]] = []
        self._loaders: dict[Shape, str | None] = {}
        self._additions: list[tuple[int, str]] = []
        self._taking_pointers = {
            name
            for name, function in module.functions.items()
            if any(map(self._space_of, function.parameters))
        }

    def run(self) -> tuple[list[Edit], list[tuple[int, str]]]:
        """Edits, and new functions with the lines that they come from."""
        module, edits = self._module, []
        uniforms = any(each.space == "uniform" for each in module.variables.values())
        if not self._taking_pointers and not (uniforms and re.search(r"mat\dx2", module.source)):
            return [], []
        for function in module.functions.values():
            spaces = map(self._space_of, function.parameters)
            if set(spaces) <= {"", *LOCAL_SPACES}:
                edits += self._body(function, list(map(self._as_declared, function.parameters)))
            else:
                edits.append((function.tokens[0].start, function.tokens[-1].end, ""))
        while self._pending:
            self._copy(*self._pending.pop())
        return edits, self._additions

    def _space_of(self, parameter: Declaration) -> str:
        of = self._module.unaliased(parameter.type)
        return of[2].text if of[0].text == "ptr" else ""

    def _as_declared(self, parameter: Declaration) -> Path | None:
        if not (space := self._space_of(parameter)):
            return None
        name, at = parameter.name, parameter.type[0].start
        return Path(Shape(name, space, spell(parameter.type)), (f"wo_{at}_{name}",))

    def _copy(self, function: Function, shapes: Shapes, name: str) -> None:
        # All parameters get new names at first, since one may hide a variable that is pointed to.
        listed: dict[str, str] = {}
        paths: list[Path | None] = []
        first, second = "", ""
        for number, (each, shape) in enumerate(zip(function.parameters, shapes, strict=True), 1):
            given = f"wo_0{number}_{each.name}"
            own = shape.parameters(number) if shape else {given: spell(each.type)}
            listed |= own
            paths.append(Path(shape, tuple(own)) if shape else None)
            if shape:
                first += f" let {given} = &{shape.reference([*own])};"
            second += f" let {each.name} = {given};"
        tokens = function.tokens
        keyword = next(each for each in tokens if each.text == "fn")
        header = f"fn {name}({', '.join(f'{each}: {of}' for each, of in listed.items())})"
        header += f" -> {spell(function.result)}" * bool(function.result)
        brace = tokens[-len(function.body) - 2]
        edits = [(keyword.start, brace.end, f"{header} {{{first}{second}")]
        edits += self._body(function, paths, copied=True)
        start = tokens[0].start
        moved = [(begin - start, end - start, text) for begin, end, text in edits]
        text = apply_edits(self._module.source[start : tokens[-1].end], moved)
        self._additions.append((tokens[0].line, text))

    def _body(
        self, function: Function, paths: list[Path | None], copied: bool = False
    ) -> list[Edit]:
        self._edits, opened = {}, function.tokens[-len(function.body) - 2].end
        with self._scope.inside(function):
            for each, path in zip(function.parameters, paths, strict=True):
                if path and not copied:  # A second name, which no declaration can hide.
                    keep = (opened, opened, f" let {path.named[0]} = {each.name};")
                    path = replace(path, needs=(keep,))
                self._scope.locals[each.name] = replace(self._scope.locals[each.name], note=path)
            for statement in parse_body(function.body):
                self._statement(statement)
        return list(self._edits)

    def _statement(self, statement: Statement, loop: Statement | None = None) -> None:
        """`loop` is the `for` whose header holds it."""
        if statement.kind not in ("let", "var", "const"):
            with self._scope.nested():
                for part in statement.parts:
                    if isinstance(part, Expression):
                        self._expression(part)
                    else:
                        self._statement(part, statement if statement.kind == "for" else None)
            return
        path = None
        for value in statement.expressions:
            self._expression(value)
            if isinstance(self._scope.type_of(value), Pointer) and (path := self._path(value)):
                path = self._saved(path, statement, loop)
        self._scope.declare(statement, path)
        if statement.kind == "var":
            name, local = statement.text, self._scope.locals[statement.text]
            known = plain(local.type)
            of = spell(statement.type) if len(statement.type) == 1 else known and spelling(known)
            pointer = f"ptr<function, {of}>" if of and "<," not in of else _UNKNOWN
            needs: tuple[Edit, ...] = ()
            if not statement.type:  # naga may infer another name for the type, which then differs.
                at = statement.tokens[-len(statement.expressions[0].tokens) - 2].end
                needs = ((at, at, f": {of} "),)
            path = Path(Shape(name, "function", pointer), (f"&{name}",), needs=needs)
            self._scope.locals[name] = replace(local, note=path)

    def _saved(self, path: Path, let: Statement, loop: Statement | None) -> Path:
        """The path as it is at this `let`, whatever later changes or is hidden."""
        at, (root, *named) = let.tokens[0].start, path.named
        texts, rest, copy = [""], let.tokens, ""
        if root.startswith("&"):
            texts[0] = f"let wo_{at}_root = {root}; "
            root = f"wo_{at}_root"
        for number, (index, scalar) in enumerate(path.indices):
            named.append(f"wo_{at}{number:03}_index")
            texts[-1] += f"let {named[-1]} = {scalar}("
            texts.append("); ")
            start = rest.index(index.tokens[0])
            copy, rest = copy + spell(rest[:start]) + named[-1], rest[start + len(index.tokens) :]
        texts[-1] += copy + spell(rest)
        needs: list[Edit] = []
        if loop:  # Its header holds one statement, so these go before it.
            keyword, bracket, end = loop.tokens[0], loop.tokens[1], loop.tokens[-1].end
            needs = [(keyword.start, bracket.end, "{ "), (end, end, " }")]
            texts[-1] += "; for ("
        needs += path.around_indices(let.tokens, texts)
        return Path(path.shape, (root, *named), (), (*path.needs, *needs))

    def _path(self, expression: Expression) -> Path | None:
        kind, text, parts = expression.kind, expression.text, expression.parts
        if kind == "name":
            if text in self._scope.locals:
                note: Path | None = self._scope.locals[text].note
                return note
            variable = self._module.variables.get(text)
            return Path(Shape(text, variable.space, None), ("0",)) if variable else None
        if expression.root is expression or not (base := self._path(parts[0])):
            return None
        if kind == "index":
            of = self._scope.type_of(parts[1])
            unsigned = isinstance(of, Scalar) and of.name == "u32"
            return base.then(Step(scalar="u32" if unsigned else "i32"), parts[1])
        return base.then(Step(text)) if kind == "member" else base

    def _expression(self, expression: Expression) -> None:
        parts = expression.parts
        if path := self._path(expression):
            parts = tuple(index for index, _ in path.indices)
            if path.shape.space == "uniform":
                self._load(expression, path)
        elif expression.kind == "call" and expression.text in self._taking_pointers:
            self._call(expression)
        for part in parts:
            self._expression(part)

    def _load(self, expression: Expression, path: Path) -> None:
        shape = path.shape
        if not plain(self._scope.type_of(expression)):
            return
        if shape not in self._loaders:
            name = f"wo_load_{len(self._loaders)}"
            variable = plain(self._scope.of_global(shape.variable))
            text = loader(name, shape, variable) if variable else None
            self._loaders[shape] = text and name
            self._additions += [(expression.tokens[0].line, text)] if text else []
        if found := self._loaders[shape]:
            self._add(path.as_arguments(expression.tokens, f"{found}(", ")"))

    def _call(self, call: Expression) -> None:
        function = self._module.functions[call.text]
        paths = [
            self._pointer(argument, parameter) if self._space_of(parameter) else None
            for parameter, argument in zip(function.parameters, call.parts, strict=True)
        ]
        if all(path.shape.can_be_passed for path in paths if path):
            return
        for path, argument in zip(paths, call.parts, strict=True):
            if path and path.shape.pointer == _UNKNOWN:
                raise SourceError(
                    f"wgpu cannot pass `{spell(argument.tokens)}` to a function, as the type of "
                    f"'{path.shape.variable}' has no name; copy the part to a variable",
                    argument.tokens[0].line,
                )
            self._add(path.as_arguments(argument.tokens) if path else [])
        shapes = tuple(path.shape if path else None for path in paths)
        if not (name := self._copies.get((call.text, shapes))):
            name = self._copies[call.text, shapes] = f"wo_copy{len(self._copies)}_{call.text}"
            self._pending.append((function, shapes, name))
        self._add([(call.callee[0].start, call.callee[0].end, name)])

    def _pointer(self, argument: Expression, parameter: Declaration) -> Path:
        """A copy takes whatever it is given, so the types are compared here."""
        path, given = self._path(argument), self._scope.type_of(argument)
        wanted = pointee(Scope(self._constants).resolve(parameter.type))
        fits = isinstance(given, Pointer) and _alike(wanted, given.target)
        if path and fits and path.shape.space == self._space_of(parameter):
            return path
        raise SourceError(
            f"'{parameter.name}' takes a {spell(parameter.type)}, "
            f"which `{spell(argument.tokens)}` is not",
            argument.tokens[0].line,
        )

    def _add(self, edits: list[Edit]) -> None:
        self._edits.update(dict.fromkeys(edits))


def _alike(a: Type | None, b: Type | None) -> bool:
    """As far as they are known. The layouts of inferred types mean nothing."""
    if isinstance(a, Repeated) and isinstance(b, Repeated):
        return (a.kind, a.count) == (b.kind, b.count) and _alike(a.element, b.element)
    return a is None or b is None or a == b
