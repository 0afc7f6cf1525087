"""User data as cloud-init and nodeadm read it: a MIME document of scripts and configurations."""

import base64
import email
import hashlib
import re

from provisor.cloud.ec2.families.family import USER_DATA, cleaned
from provisor.model.errors import InvalidInput

Part = tuple[str, bytes]  # the content type, and the content
NODE_CONFIG, SCRIPT = "application/node.eks.aws", "text/x-shellscript"
_BY_FIRST_LINE = {
    "#!": SCRIPT,
    "#cloud-config": "text/cloud-config",
    "#cloud-boothook": "text/cloud-boothook",
}
_MIME = re.compile(r"(MIME-Version|Content-Type):", re.IGNORECASE)
_NAMES_NODE_CONFIG = re.compile(r"""apiVersion["']?\s*:\s*["']?node\.eks\.aws/""")


def parts_of(own: str) -> list[Part]:
    if not (text := cleaned(own)):
        return []
    for start, content_type in _BY_FIRST_LINE.items():
        if text.startswith(start):
            return [(content_type, text.encode())]
    if _MIME.match(text):
        message = email.message_from_bytes(text.encode())
        parts = [(part.get_content_type(), part.get_payload(decode=True)) for part in message.walk()]
        if message.get_content_maintype() != "multipart" or message.is_multipart():
            return [(content_type, body) for content_type, body in parts if isinstance(body, bytes)]
    elif _NAMES_NODE_CONFIG.search(text):
        return [(NODE_CONFIG, text.encode())]
    raise InvalidInput(
        field=USER_DATA,
        cause="it is not a script, a cloud-config, a NodeConfig or a well-formed MIME document",
        fix="begin a script with #!/bin/bash; for TOML, set family: Bottlerocket",
    )


def multipart(parts: list[Part]) -> str:
    # No part can contain a digest of itself, so none can end early or forge another.
    boundary = hashlib.sha256(repr(parts).encode()).hexdigest()[:32]
    lines = ["MIME-Version: 1.0", f'Content-Type: multipart/mixed; boundary="{boundary}"', ""]
    for content_type, body in parts:
        lines += [f"--{boundary}", f"Content-Type: {content_type}"]
        if body.isascii():
            lines += ["", body.decode()]
        else:
            lines += ["Content-Transfer-Encoding: base64", "", base64.b64encode(body).decode()]
    return "\n".join([*lines, f"--{boundary}--", ""])
