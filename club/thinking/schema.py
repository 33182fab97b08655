"""A JSON Schema for an answer. The engine enforces it as far as it can, and the answer is validated at the end."""

import json
from dataclasses import dataclass
from typing import Any

from club.engines.base import Json
from club.errors import BadInput, missing_extra


@dataclass(frozen=True)
class AnswerSchema:
    schema: Json

    def violation(self, answer: str) -> str | None:
        from referencing.exceptions import Unresolvable

        try:
            error = next(_validator(self.schema).iter_errors(json.loads(answer)), None)
        except ValueError:
            return "it is not complete JSON"
        except (Unresolvable, RecursionError):
            return "a $ref in the schema cannot be followed"
        return error and str(error.message)[:200]


def read_schema(text: str, name: str) -> AnswerSchema:
    try:
        from jsonschema import SchemaError
    except ImportError as error:
        raise missing_extra("schema", error) from None
    try:
        schema = json.loads(text)
        if not isinstance(schema, dict):
            raise SchemaError("it is not an object")
        _validator(schema).check_schema(schema)
    except json.JSONDecodeError as error:
        message = f"{name}, line {error.lineno}, column {error.colno}: not valid JSON: {error.msg}."
        raise BadInput("bad_schema", message, "Correct it; JSON has no comments and no trailing commas.") from None
    except SchemaError as error:
        raise BadInput("bad_schema", f"{name} is not a JSON Schema: {error.message[:200]}.", "Correct it.") from None
    except (ValueError, RecursionError, OverflowError) as error:
        raise BadInput("bad_schema", f"{name} cannot be read: {error}.", "Simplify it.") from None
    return AnswerSchema(schema)


def _validator(schema: Json) -> Any:
    from jsonschema import Draft202012Validator, validators
    from referencing import Registry

    is_named = isinstance(schema.get("$schema"), str)
    kind = validators.validator_for(schema, Draft202012Validator) if is_named else Draft202012Validator
    return kind(schema, registry=Registry())  # an empty registry never fetches a $ref from the network
