"""The base of a grid's mappings: no value is converted, and an unknown key is refused with the nearest known one."""

from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator

from pipeline.errors import unknown


class Strict(BaseModel):
    model_config = ConfigDict(strict=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def refuse_unknown_keys(cls, data: Any) -> Any:
        if isinstance(data, dict) and cls.model_config.get("extra") != "allow":
            for key in data:
                if key not in cls.model_fields:
                    raise ValueError(unknown("key", key, cls.model_fields))
        return data
