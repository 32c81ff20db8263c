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
    is_standard, predictor = f"{_MODE} in {_STANDARD[release]}", "object.spec.predictor"
    blocked = ["PYTHONPATH"] if release == "0.20.0" else [""]
    checks = {
        "object.metadata.name != 'which-release'": release,
        "object.metadata.name.matches('^[a-z]([-a-z0-9]*[a-z0-9])?$')": "the InferenceService's name is invalid",
        f"{predictor}.?maxReplicas.orValue(0) == 0 || {predictor}.?minReplicas.orValue(1) <= {predictor}.maxReplicas":
            "minReplicas cannot be greater than maxReplicas",
        f"{predictor}.?containers.orValue([]).all(c, c.?env.orValue([]).all(e, !(e.name in {blocked})))":
            "that variable may not be set",
        f"!has({predictor}.deploymentStrategy) || {is_standard}":
            "customizing deploymentStrategy is only supported for raw deployment mode",
        f"{_RECORDED} in ['', {_MODE}, {renamed}[?{_MODE}].orValue('')]":
            "update rejected: deploymentMode cannot be changed",
        f"{is_standard} || {predictor}.?scaleMetric.orValue('rps') in ['concurrency', 'rps']":
            "that is not a supported metric",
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
