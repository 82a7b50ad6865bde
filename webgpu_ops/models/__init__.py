"""Language models: GPT-2, Gemma and Llama. Loading and saving need the `models` extra."""

from .gemma import Gemma
from .language_model import LanguageModel
from .loading import load

__all__ = ["Gemma", "LanguageModel", "load"]
