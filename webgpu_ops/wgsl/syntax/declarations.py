"""Parse a module's top-level declarations. Function bodies stay as tokens."""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise

from .tokens import Cursor, Token, Tokens, tokenize, without_members

_NUMERIC = ("align", "size", "group", "binding", "id", "location")  # attributes


@dataclass(frozen=True)
class Attribute:
    arguments: list[Tokens]
    start: int
    end: int


@dataclass(frozen=True)
class Declaration:
    """A variable, constant, override, alias, struct member or parameter."""

    name: str
    line: int
    attributes: dict[str, Attribute]
    type: Tokens
    value: Tokens = ()
    space: str = ""
    writable: bool = False

    @property
    def mentions(self) -> list[Token]:
        """All its tokens that can name another declaration."""
        attributes = (each for name, each in self.attributes.items() if name in _NUMERIC)
        arguments = (token for each in attributes for part in each.arguments for token in part)
        return [*self.type, *self.value, *arguments]

    @property
    def builtin(self) -> str | None:
        attribute = self.attributes.get("builtin")
        return attribute.arguments[0][0].text if attribute and attribute.arguments else None


@dataclass(frozen=True)
class Function:
    name: str
    line: int
    attributes: dict[str, Attribute]
    parameters: list[Declaration]
    body: Tokens
    result: Tokens
    tokens: Tokens  # from its first attribute to its last brace


@dataclass
class Module:
    source: str
    extensions: dict[str, int] = field(default_factory=dict)  # name to line
    variables: dict[str, Declaration] = field(default_factory=dict)
    constants: dict[str, Declaration] = field(default_factory=dict)
    overrides: dict[str, Declaration] = field(default_factory=dict)
    aliases: dict[str, Declaration] = field(default_factory=dict)
    structs: dict[str, list[Declaration]] = field(default_factory=dict)
    functions: dict[str, Function] = field(default_factory=dict)
    # For each line that a pass has added at the end, the user's line that it copies.
    origins: dict[int, int] = field(default_factory=dict)

    @property
    def entry_points(self) -> list[str]:
        return [name for name, fn in self.functions.items() if "compute" in fn.attributes]

    def unaliased(self, of: Tokens) -> Tokens:
        while of[0].text in self.aliases:
            of = self.aliases[of[0].text].value
        return of

    def calls_in(self, tokens: Tokens) -> list[Token]:
        """The name in each call of one of the module's functions."""
        return [a for a, b in pairwise(tokens) if b.text == "(" and a.text in self.functions]

    @cached_property
    def calls(self) -> dict[str, list[Token]]:
        return {name: self.calls_in(function.body) for name, function in self.functions.items()}

    def words_reached_from(self, *functions: str) -> set[str]:
        """Every word in some functions and in the declarations they use, however indirectly."""
        reached, pending = set(functions), list(functions)
        while pending:
            for tokens in self._parts_of(pending.pop()):
                words = {token.text for token in without_members(tokens)}
                pending += words - reached
                reached |= words
        return reached

    def _parts_of(self, name: str) -> list[Tokens]:
        if function := self.functions.get(name):
            arguments = [part for each in function.attributes.values() for part in each.arguments]
            return [function.body, *arguments]
        found = self.variables.get(name) or self.overrides.get(name) or self.aliases.get(name)
        return [found.type, found.value] if found else []


def parse(source: str, tokens: Tokens | None = None) -> Module:
    module = Module(source)
    cursor = Cursor(tokens or tokenize(source))
    named = {"const": module.constants, "override": module.overrides, "alias": module.aliases}
    while cursor.peek():
        first, attributes = cursor.index, take_attributes(cursor)
        keyword = cursor.take()
        if keyword.text == "enable":
            for names in cursor.list_until(";"):
                module.extensions.update((name.text, name.line) for name in names)
        elif keyword.text in ("requires", "diagnostic", "const_assert"):
            cursor.until(";")
        elif keyword.text == "var":
            qualifiers = cursor.list_until(">") if cursor.accept("<") else []
            words = [token.text for qualifier in qualifiers for token in qualifier]
            variable = _declaration(cursor, attributes, *words[:1], writable="read_write" in words)
            module.variables[variable.name] = variable
        elif keyword.text in named:
            declaration = _declaration(cursor, attributes)
            named[keyword.text][declaration.name] = declaration
        elif keyword.text == "struct":
            name = cursor.take().text
            cursor.expect("{")
            module.structs[name] = _members(cursor, "}")
        elif keyword.text == "fn":
            function = _function(cursor, attributes, first)
            module.functions[function.name] = function
        elif keyword.text != ";":
            cursor.index -= 1
            raise cursor.error(f"expected a declaration, found '{keyword.text}'")
    return module


def take_type(cursor: Cursor) -> Tokens:
    """A type's name and its arguments in angle brackets."""
    first = cursor.index
    cursor.take()
    depth = int(cursor.accept("<"))
    while depth:
        cursor.until("<", ">")
        if cursor.take().text == ">":
            depth -= 1
        elif not cursor.accept("<"):  # A shift in an array's length opens nothing.
            depth += 1
    return cursor.tokens[first : cursor.index]


def take_attributes(cursor: Cursor) -> dict[str, Attribute]:
    attributes = {}
    while cursor.peek() == "@":
        start, name = cursor.take().start, cursor.take().text
        arguments = cursor.list_until(")") if cursor.accept("(") else []
        if not all(arguments):
            raise cursor.error(f"@{name} has an empty argument")
        attributes[name] = Attribute(arguments, start, cursor.tokens[cursor.index - 1].end)
    return attributes


def _declaration(
    cursor: Cursor, attributes: dict[str, Attribute], space: str = "", *, writable: bool = False
) -> Declaration:
    name = cursor.take()
    declared_type = take_type(cursor) if cursor.accept(":") else ()
    value = cursor.until(";") if cursor.accept("=") else ()
    cursor.expect(";")
    return Declaration(name.text, name.line, attributes, declared_type, value, space, writable)


def _members(cursor: Cursor, closer: str) -> list[Declaration]:
    members = []
    while not cursor.accept(closer):
        attributes = take_attributes(cursor)
        name = cursor.take()
        cursor.expect(":")
        members.append(Declaration(name.text, name.line, attributes, take_type(cursor)))
        if cursor.peek() != closer:
            cursor.expect(",")
    return members


def _function(cursor: Cursor, attributes: dict[str, Attribute], first: int) -> Function:
    name = cursor.take()
    cursor.expect("(")
    parameters = _members(cursor, ")")
    result: Tokens = ()
    if cursor.accept("-") and cursor.accept(">"):
        take_attributes(cursor)
        result = take_type(cursor)
    cursor.expect("{")
    body = cursor.until("}")
    cursor.take()
    whole = cursor.tokens[first : cursor.index]
    return Function(name.text, name.line, attributes, parameters, body, result, whole)
