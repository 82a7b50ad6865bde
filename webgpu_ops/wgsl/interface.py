"""What one entry point needs from its caller and from the device."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from ..errors import ArgumentError
from .handles import Handle, Uses, handle_of
from .layout import Scalar, Type, resolve_type, round_up
from .syntax.constants import SCALARS, Constants, concrete_type
from .syntax.declarations import Declaration, Function, Module
from .syntax.expressions import parse_expression
from .syntax.scopes import Scope
from .syntax.statements import parse_body
from .syntax.tokens import SourceError, spell
from .syntax.type_rules import concrete

Triple = tuple[int, int, int]
_ONLY_READING = ("arrayLength", "atomicLoad")
_PLACE = ("group", "binding")


@dataclass(frozen=True)
class Binding:
    name: str
    group: int
    number: int
    uniform: bool
    writable: bool
    type: Type
    spelling: str
    used: bool  # by the entry point; the others take an argument but need none


@dataclass(frozen=True)
class Override:
    name: str
    key: str  # what a pipeline calls it: its @id if it has one
    scalar: str
    required: bool


@dataclass(frozen=True)
class Footprint:
    """The sizes that overrides can change."""

    workgroup_size: Triple
    workgroup_variables: dict[str, Type]

    @property
    def workgroup_bytes(self) -> int:
        return sum(round_up(each.size, 16) for each in self.workgroup_variables.values())


class Interface:
    def __init__(self, module: Module, entry_point: str | None) -> None:
        self.module = module
        self.entry = _choose_entry(module, entry_point)
        self.words = module.words_reached_from(self.entry.name)
        others = (name for name in module.entry_points if name != self.entry.name)
        foreign = module.words_reached_from(*others) - self.words
        constants = Constants(module, {})
        resources = [
            variable
            for variable in module.variables.values()
            if variable.space not in ("private", "workgroup") and variable.name not in foreign
        ]
        declared = [
            _binding(variable, constants, used=variable.name in self.words)
            for variable in resources
            if variable.space
        ]
        handles = {each.name for each in resources if not each.space}
        uses = Uses(module, self.entry.name, handles & self.words)
        # The textures and samplers that it uses.
        self.handles: list[Handle] = sorted(
            (
                handle_of(each, module, *(_number(each, x, constants) for x in _PLACE))
                for each in resources
                if each.name in uses.reached
            ),
            key=lambda each: (each.group, each.number),
        )
        self.spare_handles, self.samplings = handles - uses.reached, sorted(uses.samplings)
        # gpu.cpp's shaders declare spare variables on binding numbers that are in use.
        taken = {(each.group, each.number) for each in declared if each.used}
        taken |= {(each.group, each.number) for each in self.handles}
        self.declared = sorted(
            (each for each in declared if each.used or (each.group, each.number) not in taken),
            key=lambda each: (each.group, each.number),
        )
        # Other entry points' numbers too, since they may share functions with this one.
        self.numbers_taken = binding_numbers(module)
        self.bindings = [each for each in self.declared if each.used]
        self.overrides = {
            name: _override(module.overrides[name], scalar, constants, used=name in self.words)
            for name, scalar in _override_types(constants).items()
        }

    @property
    def has_loops(self) -> bool:
        return not self.words.isdisjoint(("for", "while", "loop"))

    @cached_property
    def stored_to(self) -> set[str]:
        """The bindings that it may change."""
        writable = {each.name for each in self.bindings if each.writable}
        functions = (each for name, each in self.module.functions.items() if name in self.words)
        try:
            return writable & {name for each in functions for name in _changed_by(each)}
        except RecursionError:
            return writable

    @property
    def storage_in_module(self) -> list[str]:
        """The storage bindings of all entry points, in order."""
        constants = Constants(self.module, {})
        found = [each for each in self.module.variables.values() if each.space == "storage"]
        found.sort(key=lambda each: [_number(each, x, constants) for x in _PLACE])
        return [each.name for each in found]

    @property
    def arguments_in_module(self) -> set[str]:
        """The names of all entry points' bindings, and of their uniforms' fields."""
        module, names = self.module, set()
        for each in module.variables.values():
            if "binding" in each.attributes:
                fields = module.structs.get(module.unaliased(each.type)[0].text, [])
                names |= {each.name, *(x.name for x in fields if each.space == "uniform")}
        return names

    def constants(self, overrides: Mapping[str, float]) -> Constants:
        typed = {name: SCALARS[self.overrides[name].scalar](x) for name, x in overrides.items()}
        return Constants(self.module, typed)

    def footprint(self, overrides: Mapping[str, float]) -> Footprint:
        constants = self.constants(overrides)
        attribute = self.entry.attributes.get("workgroup_size")
        if attribute is None or not 1 <= len(attribute.arguments) <= 3:
            raise SourceError("expected @workgroup_size with one to three sizes", self.entry.line)
        x, y, z = [*map(constants.integer, attribute.arguments), 1, 1][:3]
        if min(x, y, z) < 1:
            raise SourceError(f"the workgroup size {(x, y, z)} is not positive", self.entry.line)
        variables = {
            name: resolve_type(variable.type, constants)
            for name, variable in self.module.variables.items()
            if variable.space == "workgroup" and name in self.words
        }
        return Footprint((x, y, z), variables)


def binding_numbers(module: Module) -> set[int]:
    """Those in group 0."""
    constants = Constants(module, {})
    return {
        _number(variable, "binding", constants)
        for variable in module.variables.values()
        if "binding" in variable.attributes and _number(variable, "group", constants) == 0
    }


def _changed_by(function: Function) -> Iterator[str]:
    """The names that it assigns to, or points to for more than a length or a load."""
    for statement in (each for top in parse_body(function.body) for each in top.walk()):
        if statement.tokens[0].text == "_" and statement.expressions[1].root.kind == "name":
            continue
        found = [part for each in statement.expressions for part in each.walk()]
        reading = {each.parts[0] for each in found if each.text in _ONLY_READING and each.parts}
        yield from (each.root.text for each in found if each.text == "&" and each not in reading)
        if statement.kind == "assign":
            yield found[0].root.text


def _choose_entry(module: Module, wanted: str | None) -> Function:
    names = module.entry_points
    if not names:
        raise SourceError("there is no @compute function")
    if wanted is None and (len(names) == 1 or "main" in names):
        wanted = names[0] if len(names) == 1 else "main"
    if wanted is None or wanted not in names:
        raise ArgumentError(f"entry_point must be one of {names}, not {wanted!r}")
    return module.functions[wanted]


def _number(declaration: Declaration, attribute: str, constants: Constants) -> int:
    found = declaration.attributes.get(attribute)
    if found is None or len(found.arguments) != 1:
        raise SourceError(f"'{declaration.name}' needs @{attribute}(number)", declaration.line)
    return constants.integer(found.arguments[0])


def _binding(variable: Declaration, constants: Constants, *, used: bool) -> Binding:
    if variable.space not in ("storage", "uniform"):
        raise SourceError(
            f"'{variable.name}' cannot be bound: kernels take no var<{variable.space}>",
            variable.line,
        )
    return Binding(
        variable.name,
        _number(variable, "group", constants),
        _number(variable, "binding", constants),
        variable.space == "uniform",
        variable.writable,
        resolve_type(variable.type, constants),
        spell(variable.type),
        used,
    )


def _override(
    declaration: Declaration, scalar: str, constants: Constants, *, used: bool
) -> Override:
    name = declaration.name
    key = str(_number(declaration, "id", constants)) if "id" in declaration.attributes else name
    return Override(name, key, scalar, required=used and not declaration.value)


def _override_types(constants: Constants) -> dict[str, str]:
    overrides, declared = constants.module.overrides, {}
    for name, override in overrides.items():
        if override.type:
            of = resolve_type(override.type, constants)
            if not isinstance(of, Scalar) or of.name not in SCALARS:
                raise SourceError("an override must be a scalar of at most 32 bits", override.line)
            declared[name] = of.name
    # Only the types matter here, so any value will do for the overrides without one.
    stand_ins = {name: SCALARS[of](1) for name, of in declared.items() if not overrides[name].value}
    inferring = Constants(constants.module, stand_ins)

    def inferred(override: Declaration) -> str:
        try:
            return concrete_type(inferring.value(override.value))
        except (SourceError, KeyError):
            of = concrete(Scope(inferring).type_of(parse_expression(override.value)))
            return of.name if isinstance(of, Scalar) else "f32"

    return {name: declared.get(name) or inferred(each) for name, each in overrides.items()}
