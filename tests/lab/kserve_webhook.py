"""What KServe's validating webhook refuses in each release, as an admission policy of the real API server."""

from tests.lab.processes import until

_API = "admissionregistration.k8s.io/v1"
# The names under which a release's webhook knows Standard mode. From 0.17 it renames the old one first.
_STANDARD = {"0.15.2": ["RawDeployment"], "0.16.0": ["Standard"], "0.20.0": ["RawDeployment", "Standard"]}
_MODE = "object.metadata.?annotations[?'serving.kserve.io/deploymentMode'].orValue('')"
_RECORDED = "(oldObject == null ? '' : oldObject.?status.?deploymentMode.orValue(''))"


def mode_in(release, name):
    """As the controller records it. 0.15 takes a name that it does not know for the default."""
    if release == "0.15.2":
        return "RawDeployment" if name == "RawDeployment" else "Serverless"
    return "Standard" if name in ("Standard", "RawDeployment") else "Knative"


def enforce(kube, release):
    renamed = "{'RawDeployment': 'Standard', 'Serverless': 'Knative'}" if release == "0.20.0" else "{'': ''}"
    checks = {
        f"!has(object.spec.predictor.deploymentStrategy) || {_MODE} in {_STANDARD[release]}":
            "customizing deploymentStrategy is only supported for raw deployment mode",
        f"{_RECORDED} in ['', {_MODE}, {renamed}[?{_MODE}].orValue('')]":
            "update rejected: deploymentMode cannot be changed",
        "object.metadata.name != 'which-release'": release,
    }  # fmt: skip
    rule = {"apiGroups": ["serving.kserve.io"], "apiVersions": ["*"], "resources": ["inferenceservices"]}
    policy = {
        "matchConstraints": {"resourceRules": [{**rule, "operations": ["CREATE", "UPDATE"]}]},
        "validations": [{"expression": check, "message": message} for check, message in checks.items()],
    }
    binding = {"policyName": "kserve", "validationActions": ["Deny"]}
    for kind, spec in (("ValidatingAdmissionPolicy", policy), ("ValidatingAdmissionPolicyBinding", binding)):
        kube.apply({"apiVersion": _API, "kind": kind, "metadata": {"name": "kserve"}, "spec": spec})
    question = {
        "apiVersion": "serving.kserve.io/v1beta1",
        "kind": "InferenceService",
        "metadata": {"name": "which-release", "namespace": "default"},
        "spec": {"predictor": {}},
    }
    until(lambda: release in (kube.cluster.objection_to(question) or ""), "the policy to take effect", 60)
