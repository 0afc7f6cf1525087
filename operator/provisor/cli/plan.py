"""`provisor plan`: one decision on files or on a cluster, which it only reads."""

import gc
import time
from typing import TYPE_CHECKING, Annotated

import typer
from msgspec.structs import replace

from provisor.cli import options, providers
from provisor.cli.live import load_cluster
from provisor.cli.options import Format
from provisor.model.errors import InvalidInput

if TYPE_CHECKING:
    from provisor.analysis.drift import Drift
    from provisor.api.files import Loaded


def plan(
    files: options.OptionalFiles = None,
    cluster: Annotated[
        bool,
        typer.Option("--cluster", help="Read the live cluster, and lay any files over it. It only reads."),
    ] = False,
    output: options.Output = Format.TABLE,
    catalog: options.CatalogFile = None,
    repack: Annotated[
        bool, typer.Option("--repack", help="Show what the running pods would cost if packed afresh.")
    ] = False,
    overcommit: options.OvercommitFactors = None,
    pay_for_preferences: options.PayForPreferences = False,
    priority_cutoff: options.PriorityCutoff = options.DEFAULT_CUTOFF,
    max_machines: options.MaxMachines = None,
    max_cost: options.MaxCostPerHour = None,
    savings_plan: options.SavingsPlans = None,
    kubeconfig: providers.Kubeconfig = None,
) -> None:
    """Show the cheapest machines for the pending pods, and what an edited Provisioner would replace."""
    if not cluster and (kubeconfig or not files):
        cause = "--kubeconfig is for a live cluster" if files else "there is nothing to plan for"
        raise InvalidInput(cause=cause, fix="add --cluster" if files else "name some files, or add --cluster")
    # The process is short and makes few cycles, and each collection would walk every object read so far.
    gc.disable()
    try:
        from provisor.api.files.loading import NO_PROVISIONER, load

        settings = options.settings(
            overcommit=overcommit,
            pay_for_preferences=pay_for_preferences,
            priority_cutoff=priority_cutoff,
            max_machines=max_machines,
            max_cost=max_cost,
            savings_plans=savings_plan,
        )
        loaded = (
            load_cluster(kubeconfig, files or (), catalog, settings)
            if cluster
            else load(files or (), catalog, settings)
        )
        if repack:
            loaded = replace(loaded, notices=tuple(each for each in loaded.notices if each != NO_PROVISIONER))
        options.notify(loaded.notices)
        if loaded.errors and not loaded.snapshot.pods:
            # A job that is wrong holds up no other, and here there is no other.
            options.notify(loaded.warnings[1:], "warning")
            raise loaded.errors[0]
        options.notify(loaded.warnings, "warning")
        from provisor.cli.compiling import solver_for

        with solver_for(len(loaded.snapshot.pods)):
            text = _repack(loaded, output) if repack else _plan(loaded, output)
    finally:
        # By way of the permanent generation, all of it becomes old without being walked.
        gc.freeze()
        gc.unfreeze()
        gc.enable()
    options.write(text)


def _plan(loaded: "Loaded", output: Format) -> str:
    from provisor import solver
    from provisor.analysis.bill import bill_of
    from provisor.policy.decide import decide
    from provisor.report import plans

    began = time.perf_counter()
    decision = decide(replace(loaded.snapshot, proposes=False))
    seconds = time.perf_counter() - began
    bound = solver.lower_bound(decision.problem, decision.plan) if decision.problem else 0.0
    report = plans.PlanReport(
        loaded, decision, bound, seconds, bill_of(loaded.snapshot, decision), _drift(loaded)
    )
    if output == Format.HTML:
        from provisor.report.plan_page import as_page

        return as_page(report)
    return plans.as_json(report) if output == Format.JSON else plans.as_table(report)


def _drift(loaded: "Loaded") -> "Drift | None":
    if not (loaded.has_provisioners and (loaded.edited or loaded.snapshot.machines)):
        return None
    from provisor.analysis.drift import drift_of

    drift = drift_of(loaded.snapshot)
    return drift if drift and (drift.nodes or loaded.edited) else None


def _repack(loaded: "Loaded", output: Format) -> str:
    from provisor.analysis.cautious_repack import cautious_repack
    from provisor.analysis.repack import repack
    from provisor.report import repacks

    if not loaded.snapshot.nodes:
        fix = "give the output of `provisor dump`, or add --cluster"
        raise InvalidInput(field="--repack", cause="the input has no Nodes", fix=fix)
    render = {Format.TABLE: repacks.as_table, Format.JSON: repacks.as_json, Format.HTML: repacks.as_page}
    return render[output]((repack if loaded.has_provisioners else cautious_repack)(loaded.snapshot), loaded)
