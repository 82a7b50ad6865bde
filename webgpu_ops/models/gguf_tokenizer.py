"""The vocabulary in a GGUF file: its end tokens, its chat template and its tokenizer."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from .. import checks as check
from ..errors import ArgumentError
from ..extras import require

_UNKNOWN, _CONTROL, _USER_DEFINED = 2, 3, 4
# Many files name only the end of a text, though their chat template ends a turn with one of these.
_ENDS_OF_TURNS = ("<|eot_id|>", "<|im_end|>", "<end_of_turn>", "<|end|>")
_SPACE = "▁"


class _Splitting(NamedTuple):
    """How a byte-level tokenizer cuts text before it merges. GGUF holds only the name of this."""

    patterns: tuple[str, ...]
    composes: bool = False  # to Unicode's NFC
    whole_words: bool = False  # a piece that is a token stays one, and a text starts with BOS


_GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_WORDS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+"
_REST = r" ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
_SPLITTINGS = {
    "gpt-2": _Splitting((_GPT2,)),
    "smollm": _Splitting((r"\p{N}", _GPT2)),
    **dict.fromkeys(
        ("llama-bpe", "llama3", "llama-v3"),
        _Splitting((rf"{_WORDS}|\p{{N}}{{1,3}}|{_REST}",), whole_words=True),
    ),
    **dict.fromkeys(
        ("qwen2", "deepseek-r1-qwen"), _Splitting((rf"{_WORDS}|\p{{N}}|{_REST}",), composes=True)
    ),
}


class Vocabulary:
    """A file may have none. Its model then still takes ids."""

    def __init__(self, fields: Mapping[str, Any]) -> None:
        self._fields = fields
        self._tokens: list[str] = self._list("tokens", str)
        template = fields.get("tokenizer.chat_template")
        self.chat_template = template if isinstance(template, str) else None
        self._ids = {
            name: check.integer("GGUF", key, fields[key], least=0)
            for name in ("bos", "eos", "eot", "eom", "unknown", "padding")
            if (key := f"tokenizer.ggml.{name}_token_id") in fields
        }
        usual = {"bos": "bos", "eos": "eos", "unknown": "unk", "padding": "pad"}
        self.special_tokens = {
            f"{usual[name]}_token": self._tokens[id]
            for name, id in self._ids.items()
            if name in usual and id < len(self._tokens)
        }
        ends = [self._ids[name] for name in ("eos", "eot", "eom") if name in self._ids]
        used = [each for each in _ENDS_OF_TURNS if each in (self.chat_template or "")]
        ends += [self._tokens.index(each) for each in used if each in self._tokens]
        self.stop_tokens = list(dict.fromkeys(ends))

    def tokenizer(self) -> Any:
        library, model = require("tokenizers", "models"), self._get("model")
        check.choice("GGUF", "tokenizer.ggml.model", model, ("gpt2", "llama"))
        if not self._tokens:
            raise ArgumentError("it lacks tokenizer.ggml.tokens")
        ids = {token: id for id, token in enumerate(self._tokens)}
        build = self._byte_level if model == "gpt2" else self._sentence_piece
        try:
            tokenizer, usually_starts = build(library, ids)
        except ArgumentError:
            raise
        except Exception as error:  # The library raises no narrower kind.
            raise ArgumentError(f"its vocabulary is damaged: {error}") from None
        tokenizer.add_tokens(
            [
                library.AddedToken(token, normalized=False, special=kind != _USER_DEFINED)
                for token, kind in zip(self._tokens, self._list("token_type", int), strict=False)
                if kind in (_UNKNOWN, _CONTROL, _USER_DEFINED)
            ]
        )
        before, after = (
            [name] if self._get(f"add_{name}_token", default) and name in self._ids else []
            for name, default in (("bos", usually_starts), ("eos", False))
        )
        marks = [
            {"id": name, "ids": [self._ids[name]], "tokens": [name]} for name in before + after
        ]
        tokenizer.post_processor = library.processors.TemplateProcessing(
            single=[*before, "$A", *after], special_tokens=marks
        )
        return tokenizer

    def _byte_level(self, library: Any, ids: dict[str, int]) -> tuple[Any, bool]:
        name, steps = self._get("pre", "gpt-2"), library.pre_tokenizers
        name = "gpt-2" if name == "default" else name
        check.choice("GGUF", "tokenizer.ggml.pre", name, tuple(_SPLITTINGS))
        patterns, composes, whole_words = _SPLITTINGS[name]
        merges = [tuple(each.split(" ")) for each in self._list("merges", str)]
        tokenizer = library.Tokenizer(library.models.BPE(ids, merges, ignore_merges=whole_words))
        if composes:
            tokenizer.normalizer = library.normalizers.NFC()
        splits = [steps.Split(library.Regex(each), "isolated") for each in patterns]
        to_bytes = steps.ByteLevel(add_prefix_space=False, use_regex=False)
        tokenizer.pre_tokenizer = steps.Sequence([*splits, to_bytes])
        tokenizer.decoder = library.decoders.ByteLevel()
        return tokenizer, whole_words

    def _sentence_piece(self, library: Any, ids: dict[str, int]) -> tuple[Any, bool]:
        """It has no list of merges: any two pieces may merge, the best scoring result first."""
        ranked = sorted(
            zip(self._list("scores", float), self._tokens, strict=True), key=lambda each: -each[0]
        )
        merges = [
            (token[:cut], token[cut:])
            for _, token in ranked
            for cut in range(1, len(token))
            if token[:cut] in ids and token[cut:] in ids
        ]
        unknown = self.special_tokens.get("unk_token")
        model = library.models.BPE(ids, merges, unk_token=unknown, byte_fallback=True)
        tokenizer, into, out_of = library.Tokenizer(model), library.normalizers, library.decoders
        prefixed = bool(self._get("add_space_prefix", True))
        tokenizer.normalizer = into.Sequence(
            [into.Prepend(_SPACE)] * prefixed + [into.Replace(" ", _SPACE)]
        )
        tokenizer.decoder = out_of.Sequence(
            [out_of.Replace(_SPACE, " "), out_of.ByteFallback(), out_of.Fuse()]
            + [out_of.Strip(" ", left=1)] * prefixed
        )
        return tokenizer, True

    def _get(self, key: str, default: Any = None) -> Any:
        return self._fields.get(f"tokenizer.ggml.{key}", default)

    def _list(self, key: str, kind: type) -> list[Any]:
        values = self._get(key, [])
        if not isinstance(values, list) or not all(isinstance(each, kind) for each in values):
            raise ArgumentError(f"tokenizer.ggml.{key} must be a list of {kind.__name__}")
        return values
