"""What requests, responses and token counts share."""

from typing import Self

from pydantic import BaseModel, ConfigDict

_set = object.__setattr__


class Wire(BaseModel):
    """A value of OpenAI's API. Fields that we do not know are kept."""

    model_config = ConfigDict(extra="allow")

    def __copy__(self) -> Self:
        """As pydantic's, in half the time. Every turn makes a copy."""
        twin, extra, private = object.__new__(type(self)), self.__pydantic_extra__, self.__pydantic_private__
        _set(twin, "__dict__", self.__dict__.copy())
        _set(twin, "__pydantic_fields_set__", self.__pydantic_fields_set__.copy())
        _set(twin, "__pydantic_extra__", None if extra is None else extra.copy())
        _set(twin, "__pydantic_private__", None if private is None else private.copy())
        return twin
