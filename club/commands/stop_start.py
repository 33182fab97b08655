"""`club stop` and `club start`, and their record in the history. Only this machine's Docker has them."""

from club.backend.options import SwitchOptions, SwitchResult
from club.commands.context import Context
from club.commands.history import PendingEvent, recorded
from club.local import stop_start
from club.local.run_variant import require_conclusive
from club.local.stop_start import StopResult


def stop(context: Context, stack: str | None, options: SwitchOptions, idle: bool) -> StopResult:
    with recorded(context, "stop", PendingEvent(stack or "", cause="idle" if idle else None)) as event:
        result = stop_start.stop(context.session(), stack, options, "idle" if idle else "user")
        variants = [each.variant for each in result.stacks]
        event.variant = " and ".join(variants)
        event.is_wanted = bool(variants)
        event.settings = context.backend().history_settings(variants)
    return result


def start(context: Context, stack: str | None, options: SwitchOptions, idle: bool) -> SwitchResult:
    session = context.session()
    stopped = session.read_stacks()
    variants = [each.variant for each in stopped.existing(stopped.select(stack))]
    with recorded(context, "start", PendingEvent(" and ".join(variants), cause="a request" if idle else None)) as event:
        event.settings = context.backend().history_settings(variants)
        return event.take(require_conclusive(stop_start.start(session, stack, options, idle)))
