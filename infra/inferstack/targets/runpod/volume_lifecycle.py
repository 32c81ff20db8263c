"""The lifecycle of a RunPod network volume. No change ever replaces it, since that would delete the weights."""

from pulumi import dynamic

from inferstack.errors import Problem, SettingsError
from inferstack.rented.renting import remove
from inferstack.resources.dynamic import Properties, is_unknown
from inferstack.targets.runpod.cloud import Runpod
from inferstack.targets.runpod.volumes import Volume, Volumes

_START_AFRESH = "or remove runpod.volumeGb, run `pulumi up` to delete the volume, and set it again"


class VolumeLifecycle(dynamic.ResourceProvider):
    def diff(self, _id: str, olds: Properties, news: Properties) -> dynamic.DiffResult:
        problems = []
        if news["sizeGb"] < olds["sizeGb"]:
            reason = f"is less than the volume's {olds['sizeGb']} GB, and a volume cannot shrink"
            problems.append(Problem("runpod.volumeGb", news["sizeGb"], reason, f"Put it back, {_START_AFRESH}"))
        if news.get("dataCenters") and olds["dataCenter"] not in news["dataCenters"]:
            reason = f"leaves out {olds['dataCenter']}, where the volume is, and a volume cannot move"
            listed = ",".join(news["dataCenters"])
            problems.append(Problem("runpod.dataCenters", listed, reason, f"Add it, {_START_AFRESH}"))
        if problems:
            raise SettingsError(problems)
        if is_unknown(news["deploymentId"]) or news["deploymentId"] != olds["deploymentId"]:
            # The old identity's sweep takes the old volume with it.
            return dynamic.DiffResult(changes=True, replaces=["deploymentId"])
        return dynamic.DiffResult(changes=news["sizeGb"] != olds["sizeGb"])

    def create(self, props: Properties) -> dynamic.CreateResult:
        volumes = Volumes()
        volume = volumes.provide(props["deploymentId"], props["sizeGb"], props.get("dataCenters") or [], props["gpus"])
        return dynamic.CreateResult(volume.id, _outputs(props, volumes.grow(volume.id, props["sizeGb"])))

    def update(self, volume_id: str, _olds: Properties, news: Properties) -> dynamic.UpdateResult:
        return dynamic.UpdateResult(_outputs(news, Volumes().grow(volume_id, news["sizeGb"])))

    def read(self, volume_id: str, props: Properties) -> dynamic.ReadResult:
        volume = Volumes().find(volume_id)
        return dynamic.ReadResult(volume_id, _outputs(props, volume)) if volume else dynamic.ReadResult("", {})

    def delete(self, volume_id: str, props: Properties) -> None:
        # A pod that a killed run left would hold the volume, and the sweep comes only after this.
        cloud = Runpod({})
        for pod in cloud.owned(props["deploymentId"]):
            mounts = (pod.record.get("mounts") or {}).get("network") or ()
            if any(mount["volumeId"] == volume_id for mount in mounts):
                remove(cloud, pod.id)
        Volumes().remove(volume_id)


def _outputs(props: Properties, volume: Volume) -> Properties:
    # `sizeGb` stays what was asked for, so that growing the volume in the console is no error here.
    return {
        "deploymentId": props["deploymentId"],
        "sizeGb": props["sizeGb"],
        "actualGb": volume.size_gb,
        "dataCenter": volume.data_center,
    }
