"""The types that the methods of `Club` return, for annotations. Their fields are the keys of the JSON output."""

from club.api.ask import AskResult, Usage
from club.api.connect import Connection
from club.api.defaults import Default, Explanation, Pin
from club.api.grammars import ConvertedGrammar, GrammarCheck, GrammarDetails, GrammarSummary
from club.api.history import History
from club.api.listing import RecipeSummary, Recommendation, VariantList, VariantSummary
from club.api.show import Rendered, Setting, VariantSettings
from club.api.sources import Added, Quantisation
from club.api.stacks import DownResult, Log
from club.api.storage import DiskUse, Removal
from club.api.tune import Tuned
from club.api.verify import Verification
from club.bench.report import BenchReport
from club.demo.tour import DemoResult
from club.doctor.checks import Check, Checkup
from club.fit.report import FitReport
from club.gates.verdicts import GateResult
from club.pull.variant import PullResult
from club.pull.weights import PulledFile
from club.speed.report import SpeedReport
from club.speed.tune import Candidate
from club.stacks.status import CardStatus, PodStatus, RigStatus, StackStatus
from club.storage.inventory import Item
from club.storage.removal import Kept
from club.switching.options import Address, SwitchResult
from club.switching.stop_start import StopResult

__all__ = [
    "Added",
    "Address",
    "AskResult",
    "BenchReport",
    "Candidate",
    "CardStatus",
    "Check",
    "Checkup",
    "Connection",
    "ConvertedGrammar",
    "Default",
    "DemoResult",
    "DiskUse",
    "DownResult",
    "Explanation",
    "FitReport",
    "GateResult",
    "GrammarCheck",
    "GrammarDetails",
    "GrammarSummary",
    "History",
    "Item",
    "Kept",
    "Log",
    "Pin",
    "PodStatus",
    "PullResult",
    "PulledFile",
    "Quantisation",
    "RecipeSummary",
    "Recommendation",
    "Removal",
    "Rendered",
    "RigStatus",
    "Setting",
    "SpeedReport",
    "StackStatus",
    "StopResult",
    "SwitchResult",
    "Tuned",
    "Usage",
    "VariantList",
    "VariantSettings",
    "VariantSummary",
    "Verification",
]
