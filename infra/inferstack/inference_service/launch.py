"""What is frozen of an InferenceService: its image, and its predictor for either mode that a cluster may have."""

from inferstack.cluster.build_context import rendered_image
from inferstack.contract.launch import Draft, FormerResources
from inferstack.inference_service.kinds import MODE_ANNOTATION
from inferstack.inference_service.manifests import predictor_template, template_in
from inferstack.inference_service.settings import OLD_MODE_NAMES, ServiceSettings, mode_named
from inferstack.records import Json


def render(draft: Draft) -> Json:
    predictors = {mode: predictor_template(draft.spec, draft.facts, draft.plan, mode) for mode in OLD_MODE_NAMES}
    return {"image": rendered_image(draft.spec.block_as(ServiceSettings), "llama-cpp"), "predictors": predictors}


def inherit(former: FormerResources, draft: Draft) -> Json | None:
    if (service := former.inputs_of("InferenceService")) is None:
        return None
    launch = render(draft)
    launch["predictors"][mode_named(service["metadata"]["annotations"][MODE_ANNOTATION])] = template_in(service["spec"])
    launch["image"]["reference"] = service["spec"]["predictor"]["containers"][0]["image"]
    return launch
