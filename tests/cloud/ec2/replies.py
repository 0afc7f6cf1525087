"""Answers as AWS would send them."""

import io
import json
from xml.sax.saxutils import escape

from botocore.awsrequest import AWSResponse
from urllib3 import HTTPResponse


def reply(status, body):
    return AWSResponse("", status, {}, HTTPResponse(io.BytesIO(body.encode()), preload_content=False))


def error(service, code, message="", status=400):
    if service == "iam":
        return reply(status, f"<ErrorResponse><Error><Code>{code}</Code></Error></ErrorResponse>")
    if service != "ec2":
        return reply(status, json.dumps({"__type": code, "message": message}))
    said = f"<Code>{code}</Code><Message>{escape(message)}</Message>"
    return reply(status, f"<Response><Errors><Error>{said}</Error></Errors></Response>")
