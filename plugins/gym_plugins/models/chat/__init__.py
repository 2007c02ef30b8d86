"""The model type `chat`: any server of the Chat Completions API."""

from gym_plugins.models.chat.history import ConversionCache
from gym_plugins.models.chat.model import VENDOR_FIELDS, Chat, ReasoningField, sendable_arguments

__all__ = ["VENDOR_FIELDS", "Chat", "ConversionCache", "ReasoningField", "sendable_arguments"]
