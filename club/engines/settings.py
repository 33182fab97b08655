"""All settings in one object. Templates see it as `s`, with the other engine's settings at their defaults."""

from dataclasses import dataclass, fields

from club.engines.llamacpp.settings import LlamaCppSettings
from club.engines.vllm.settings import VllmSettings
from club.settings.kubernetes import KubernetesSettings
from club.settings.schema import CommonSettings


@dataclass(frozen=True, repr=False, eq=False)
class Settings(KubernetesSettings, LlamaCppSettings, VllmSettings, CommonSettings):
    pass


FIELDS = {field.name: field for field in fields(Settings)}
