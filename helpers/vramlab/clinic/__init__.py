"""From a prediction to advice: what to change, and how to write it in a trainer's own settings."""

from .planning import Fix, Plan, plan
from .trainer_settings import llama_factory_settings, transformers_settings

__all__ = ["Fix", "Plan", "llama_factory_settings", "plan", "transformers_settings"]
