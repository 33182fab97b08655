"""The types that the methods of `Club` return, for annotations. Their fields are the keys of the JSON output."""

from club.api.ask import AskResult, Usage
from club.api.connect import Connection
from club.api.defaults import Default, Explanation, Pin
from club.api.grammars import ConvertedGrammar, GrammarCheck, GrammarDetails, GrammarSummary
from club.api.listing import RecipeSummary, Recommendation, VariantList, VariantSummary
from club.api.show import Rendered, Setting, VariantSettings
from club.api.sources import Added, Quantisation
from club.api.stacks import DownResult, Log
from club.api.verify import Verification
from club.bench.report import BenchReport
from club.demo.tour import DemoResult
from club.doctor.checks import Check, Checkup
from club.fit.report import FitReport
from club.gates.verdicts import GateResult
from club.pull.variant import PullResult
from club.pull.weights import PulledFile
from club.stacks.status import RigStatus, StackStatus
from club.switching.options import Address, SwitchResult

__all__ = [
    "Added",
    "Address",
    "AskResult",
    "BenchReport",
    "Check",
    "Checkup",
    "Connection",
    "ConvertedGrammar",
    "Default",
    "DemoResult",
    "DownResult",
    "Explanation",
    "FitReport",
    "GateResult",
    "GrammarCheck",
    "GrammarDetails",
    "GrammarSummary",
    "Log",
    "Pin",
    "PullResult",
    "PulledFile",
    "Quantisation",
    "RecipeSummary",
    "Recommendation",
    "Rendered",
    "RigStatus",
    "Setting",
    "StackStatus",
    "SwitchResult",
    "Usage",
    "VariantList",
    "VariantSettings",
    "VariantSummary",
    "Verification",
]
