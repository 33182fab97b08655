"""A variant as a pod, for `club render --target kubernetes` and for a switch on a cluster."""

from dataclasses import replace

from club.api.context import Context
from club.cluster import render as rendering
from club.cluster.fetch import fetch_container
from club.cluster.workload import Workload, workload_of
from club.pull.hub import Hub
from club.pull.revisions import Revisions
from club.variants.resolved import ResolvedVariant


def workload(context: Context, resolved: ResolvedVariant) -> Workload:
    made, warnings = workload_of(resolved, context.home)
    for warning in warnings:
        context.progress.warn(warning)
    if not resolved.settings.fetch_weights:
        return made
    hub = Hub(context.environment(), context.progress, resolved.settings.download_timeout)
    return replace(made, fetch=fetch_container(resolved, Revisions(context.home, hub)))


def manifests(context: Context, resolved: ResolvedVariant) -> str:
    made = workload(context, resolved)
    for note in rendering.notes(made, resolved.settings):
        context.progress.note(note)
    return rendering.render(made, resolved.settings)
