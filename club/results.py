"""The types that the methods of `Club` return, for annotations. Their fields are the keys of the JSON output."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from club.backend.interface import DownResult as DownResult, Log as Log
    from club.backend.options import Address as Address, SwitchResult as SwitchResult
    from club.backend.verification import Verification as Verification
    from club.commands.ask import AskResult as AskResult, Usage as Usage
    from club.commands.bench.report import BenchReport as BenchReport
    from club.commands.chat import Conversation as Conversation, Turn as Turn
    from club.commands.connect.command import Connection as Connection
    from club.commands.defaults import Default as Default, Explanation as Explanation, Pin as Pin
    from club.commands.demo.tour import DemoResult as DemoResult
    from club.commands.doctor.checks import Check as Check, Checkup as Checkup
    from club.commands.grammars import (
        ConvertedGrammar as ConvertedGrammar,
        GrammarCheck as GrammarCheck,
        GrammarDetails as GrammarDetails,
        GrammarSummary as GrammarSummary,
    )
    from club.commands.history import History as History
    from club.commands.listing import (
        RecipeSummary as RecipeSummary,
        Recommendation as Recommendation,
        VariantList as VariantList,
        VariantSummary as VariantSummary,
    )
    from club.commands.service.command import Service as Service
    from club.commands.show import Rendered as Rendered, Setting as Setting, VariantSettings as VariantSettings
    from club.commands.sources.command import Added as Added, AddedVariant as AddedVariant
    from club.commands.sources.draft import Quantisation as Quantisation
    from club.commands.sources.find import FoundModel as FoundModel, FoundModels as FoundModels
    from club.commands.sources.saving import Skipped as Skipped
    from club.commands.speed.report import SpeedReport as SpeedReport
    from club.commands.speed.returns import Return as Return, ReturnReport as ReturnReport
    from club.commands.speed.tune import Candidate as Candidate
    from club.commands.speed.tune_command import Tuned as Tuned
    from club.commands.storage.command import DiskUse as DiskUse, Removal as Removal
    from club.commands.storage.inventory import Item as Item
    from club.commands.storage.removal import Kept as Kept
    from club.fit.report import FitReport as FitReport
    from club.fit.together import JointFit as JointFit, PlannedCard as PlannedCard, PlannedTenant as PlannedTenant
    from club.gates.verdicts import GateResult as GateResult
    from club.local.stop_start import StopResult as StopResult
    from club.pull.variant import PullResult as PullResult
    from club.pull.weights import PulledFile as PulledFile
    from club.stacks.status import (
        CardStatus as CardStatus,
        PodStatus as PodStatus,
        RigStatus as RigStatus,
        StackStatus as StackStatus,
        TenantStatus as TenantStatus,
    )

# Each type lies beside the code that makes it, which is imported only when the type is asked for.
_NAMES_BY_MODULE = {
    "club.backend.interface": ["DownResult", "Log"],
    "club.backend.options": ["Address", "SwitchResult"],
    "club.backend.verification": ["Verification"],
    "club.commands.ask": ["AskResult", "Usage"],
    "club.commands.bench.report": ["BenchReport"],
    "club.commands.chat": ["Conversation", "Turn"],
    "club.commands.connect.command": ["Connection"],
    "club.commands.defaults": ["Default", "Explanation", "Pin"],
    "club.commands.demo.tour": ["DemoResult"],
    "club.commands.doctor.checks": ["Check", "Checkup"],
    "club.commands.grammars": ["ConvertedGrammar", "GrammarCheck", "GrammarDetails", "GrammarSummary"],
    "club.commands.history": ["History"],
    "club.commands.listing": ["RecipeSummary", "Recommendation", "VariantList", "VariantSummary"],
    "club.commands.service.command": ["Service"],
    "club.commands.show": ["Rendered", "Setting", "VariantSettings"],
    "club.commands.sources.command": ["Added", "AddedVariant"],
    "club.commands.sources.draft": ["Quantisation"],
    "club.commands.sources.find": ["FoundModel", "FoundModels"],
    "club.commands.sources.saving": ["Skipped"],
    "club.commands.speed.report": ["SpeedReport"],
    "club.commands.speed.returns": ["Return", "ReturnReport"],
    "club.commands.speed.tune": ["Candidate"],
    "club.commands.speed.tune_command": ["Tuned"],
    "club.commands.storage.command": ["DiskUse", "Removal"],
    "club.commands.storage.inventory": ["Item"],
    "club.commands.storage.removal": ["Kept"],
    "club.fit.report": ["FitReport"],
    "club.fit.together": ["JointFit", "PlannedCard", "PlannedTenant"],
    "club.gates.verdicts": ["GateResult"],
    "club.local.stop_start": ["StopResult"],
    "club.pull.variant": ["PullResult"],
    "club.pull.weights": ["PulledFile"],
    "club.stacks.status": ["CardStatus", "PodStatus", "RigStatus", "StackStatus", "TenantStatus"],
}
_MODULES = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}

if not TYPE_CHECKING:
    __all__ = sorted(_MODULES)

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module 'club.results' has no attribute {name!r}")
        return getattr(import_module(_MODULES[name]), name)
