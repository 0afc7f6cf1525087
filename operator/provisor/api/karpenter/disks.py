"""A node class's block devices and instance store."""

from provisor.api.karpenter.findings import Fields
from provisor.api.karpenter.images import BOTTLEROCKET, CUSTOM
from provisor.api.wire import Body

_SETTINGS = {
    "volumeSize": "size",
    "volumeType": "type",
    "iops": "",
    "throughput": "",
    "kmsKeyID": "kmsKeyId",
    "snapshotID": "snapshotId",
    "volumeInitializationRate": "initializationRate",
}
# Those that hold the kubelet's files, where that is not /dev/xvda alone.
_MAIN_DEVICES = {BOTTLEROCKET: ("/dev/xvdb",), CUSTOM: ("/dev/xvda", "/dev/sda1")}


def convert_disks(fields: Fields, provider: Body, family: str) -> None:
    disks, main = [], None
    devices = _MAIN_DEVICES.get(provider.get("image", {}).get("family", family), ("/dev/xvda",))
    for mapping in fields.items("blockDeviceMappings"):
        disk = {"device": mapping.take("deviceName", str)}
        main = main or (disk if disk["device"] in devices else None)
        if mapping.take("rootVolume", bool) and disk is not main:
            note = (
                f"ephemeral storage is planned from {devices[0]}, until the first node of a type corrects it"
            )
            mapping.changed("rootVolume", note)
        ebs = mapping.child("ebs")
        for name, as_name in _SETTINGS.items():
            ebs.keep(name, disk, as_name)
        _encryption(ebs)
        ebs.fixed("deleteOnTermination", True)
        disks.append(disk)
    if main:
        provider["disk"] = {name: value for name, value in main.items() if name != "device"}
    if further := [disk for disk in disks if disk is not main]:
        provider["disks"] = further
    if (policy := fields.take("instanceStorePolicy")) == "RAID0" and family == CUSTOM:
        provider["instanceStore"] = policy
        fields.changed("instanceStorePolicy", "it sizes the nodes, and the user data has to set the disks up")
    elif policy == "RAID0":
        provider["instanceStore"] = policy
        fields.kept("instanceStorePolicy", "as instanceStore")
    elif policy is not None:
        fields.lost("instanceStorePolicy", "the only policy is RAID0")


def _encryption(ebs: Fields) -> None:
    if (encrypted := ebs.take("encrypted", bool)) is False:
        ebs.changed("encrypted", "every disk is encrypted, with the account's default key if none is named")
    elif encrypted:
        ebs.kept("encrypted", "always true")
