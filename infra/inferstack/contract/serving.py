"""What every target tells its gateway of the callers, and its probe of the models."""

from inferstack.plan import Plan
from inferstack.probe import Proof
from inferstack.records import Json
from inferstack.spec import Spec
from inferstack_serving.orders import ClientLimits, Rules


def rules_of(spec: Spec) -> Json | None:
    """None where there are none, so that an older gateway is asked for nothing."""
    limits = {name: ClientLimits(it.concurrency, it.tokens_per_minute) for name, it in spec.client_limits.items()}
    rules = Rules(limits, spec.cors_origins or None)
    return None if rules == Rules() else rules.as_fields()


def proofs_of(spec: Spec, plan: Plan) -> list[Json]:
    """Empty for one chat model that is always loaded."""
    proofs = [
        Proof(name=name, task=planned.task, on_demand=model.on_demand)
        for model, planned in zip(spec.models, plan.models, strict=True)
        for name in (model.name, *model.adapters)
    ]
    return [] if proofs == [Proof(name=spec.name)] else [it.model_dump(exclude_defaults=True) for it in proofs]
