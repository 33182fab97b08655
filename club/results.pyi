from .backend.interface import DownResult as DownResult, Log as Log
from .backend.options import Address as Address, SwitchResult as SwitchResult
from .backend.verification import Verification as Verification
from .commands.ask import AskResult as AskResult, Usage as Usage
from .commands.bench.report import BenchReport as BenchReport
from .commands.chat import Conversation as Conversation, Turn as Turn
from .commands.connect.command import Connection as Connection
from .commands.defaults import Default as Default, Explanation as Explanation, Pin as Pin
from .commands.demo.tour import DemoResult as DemoResult
from .commands.doctor.checks import Check as Check, Checkup as Checkup
from .commands.grammars import (
    ConvertedGrammar as ConvertedGrammar,
    GrammarCheck as GrammarCheck,
    GrammarDetails as GrammarDetails,
    GrammarSummary as GrammarSummary,
)
from .commands.history import History as History
from .commands.listing import (
    RecipeSummary as RecipeSummary,
    Recommendation as Recommendation,
    VariantList as VariantList,
    VariantSummary as VariantSummary,
)
from .commands.service.command import Service as Service
from .commands.show import Rendered as Rendered, Setting as Setting, VariantSettings as VariantSettings
from .commands.sources.command import Added as Added, AddedVariant as AddedVariant
from .commands.sources.draft import Quantisation as Quantisation
from .commands.sources.find import FoundModel as FoundModel, FoundModels as FoundModels
from .commands.sources.saving import Skipped as Skipped
from .commands.speed.report import SpeedReport as SpeedReport
from .commands.speed.returns import Return as Return, ReturnReport as ReturnReport
from .commands.speed.tune import Candidate as Candidate
from .commands.speed.tune_command import Tuned as Tuned
from .commands.storage.command import DiskUse as DiskUse, Removal as Removal
from .commands.storage.inventory import Item as Item
from .commands.storage.removal import Kept as Kept
from .fit.report import FitReport as FitReport
from .fit.together import JointFit as JointFit, PlannedCard as PlannedCard, PlannedTenant as PlannedTenant
from .gates.verdicts import GateResult as GateResult
from .local.stop_start import StopResult as StopResult
from .pull.variant import PullResult as PullResult
from .pull.weights import PulledFile as PulledFile
from .stacks.status import (
    CardStatus as CardStatus,
    PodStatus as PodStatus,
    RigStatus as RigStatus,
    StackStatus as StackStatus,
    TenantStatus as TenantStatus,
)
