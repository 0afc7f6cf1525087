"""An image of the user's own, whose user data joins the node. It is sent as it is."""

from provisor.cloud.ec2.families.family import USER_DATA, Family, OwnSettings, cleaned
from provisor.model.errors import InvalidInput


def _read(own: str) -> OwnSettings:
    if not cleaned(own):
        cause = "it is empty, and provisor tells an image of the family Custom nothing"
        raise InvalidInput(field=USER_DATA, cause=cause, fix="give what joins the node, or name its family")
    return OwnSettings()


FAMILY = Family("Custom", lambda boot: cleaned(boot.own), _read)
