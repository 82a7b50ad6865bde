"""Comments that speak to the sanitizer, such as `// sanitize: assert x >= 0`."""

import json
import re
from difflib import get_close_matches
from itertools import takewhile
from typing import NamedTuple

from ..syntax.declarations import Module
from ..syntax.expressions import ExpressionParser
from ..syntax.tokens import Edit, SourceError, Token, Tokens, apply_edits, spell, tokenize

# The findings that a comment can accept.
RULES = ("bounds", "race", "uninitialized", "barrier", "nan")
_OTHER_NAMES = {"out-of-bounds": "bounds", "uninitialised": "uninitialized", "races": "race"}
_VERBS = ("print", "assert", "accept")
_COMMENT = re.compile(r"//\s*saniti[sz]er?\s*:\s*(\w+)((?:(?!//).)*)", re.IGNORECASE)
_EXITS = ("return", "break", "continue", "discard")


class _Comment(NamedTuple):
    verb: str
    text: str
    token: Token
    place: int  # how many tokens of code come before it


def activated(source: str) -> str:
    """With prints and asserts as statements: those in comments, and shaders/lib/debug.wgsl.j2's."""
    code, comments = _read(source)
    edits = [_statement(each, code) for each in comments if each.verb != "accept"]
    return apply_edits(source, edits).replace("/*wo_debug", "").replace("wo_debug*/", "")


def accepted(module: Module) -> dict[int, frozenset[str]]:
    """The rules that each line accepts. Other words may follow them, to give a reason."""
    found: dict[int, frozenset[str]] = {}
    for verb, text, token, _ in _read(module.source)[1]:
        if verb == "accept":
            line = module.origins.get(token.line, token.line)
            words = [_OTHER_NAMES.get(each, each) for each in re.findall(r"[\w-]+", text.lower())]
            if not (rules := frozenset(takewhile(RULES.__contains__, words))):
                message = f"the sanitizer can accept {', '.join(RULES)}; not {text.strip()!r}"
                raise SourceError(message, line)
            found[line] = found.get(line, rules) | rules
    return found


def _read(source: str) -> tuple[list[Token], list[_Comment]]:
    code: list[Token] = []
    comments = []
    for token in tokenize(source, line_comments=True) if _COMMENT.search(source) else ():
        if not token.text.startswith("//"):
            code.append(token)
        for found in _COMMENT.finditer(token.text):
            if (verb := found[1].lower()) in _VERBS:
                comments.append(_Comment(verb, found[2], token, len(code)))
            # A misspelt assertion would pass for ever. Other words are the author's own remark.
            elif meant := get_close_matches(verb, _VERBS, cutoff=0.8):
                raise SourceError(f"the sanitizer has no '{verb}'; write '{meant[0]}'", token.line)
    return code, comments


def _statement(comment: _Comment, code: Tokens) -> Edit:
    """It runs after the code on its line, or before that if it is a `return` or the like."""
    verb, line, before = comment.verb, comment.token.line, code[: comment.place]
    depth = sum((each.text == "{") - (each.text == "}") for each in before)
    if not depth or before[-1].text not in ";{}":
        raise SourceError(f"this {verb} must follow a whole statement, in a function", line)
    first = next(
        at for at in range(len(before) - 1, 0, -1) if before[at - 1].text in ";{}" or at == 1
    )
    leaves = before[-1].text == ";" and before[-1].line == line and before[first].text in _EXITS
    at = before[first].start if leaves else comment.token.start
    try:
        values, when = _expressions(comment.text)
    except SourceError as error:
        raise SourceError(f"cannot read this {verb}: {error}", line) from None
    label = f"{', '.join(values)} ="
    if verb == "assert":
        label = values.pop(0)
        when = f"({when}) && !({label})"
    quoted = json.dumps(label).replace("/", "\\u002f")
    shown = "".join(f" _ = {value};" for value in values)
    return at, at, f"if {when} {{ const wo_{verb} = 0; /*{quoted}*/{shown} }} "


def _expressions(text: str) -> tuple[list[str], str]:
    """Those between commas, and the condition after any `if`."""
    parser = ExpressionParser(tokenize(text))
    values = [spell(parser.expression().tokens)]
    while parser.accept(","):
        values.append(spell(parser.expression().tokens))
    when = spell(parser.expression().tokens) if parser.accept("if") else "true"
    parser.accept(";")
    if parser.peek():
        raise parser.error(f"expected a comma, found '{parser.peek()}'")
    return values, when
