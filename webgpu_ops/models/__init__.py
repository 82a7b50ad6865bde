"""Language models: GPT-2, Gemma, Llama, Mistral and Qwen. Files need the `models` extra."""

from .gemma import Gemma
from .language_model import LanguageModel
from .loading import load

__all__ = ["Gemma", "LanguageModel", "load"]
