"""What EC2 does and moto does not, added between botocore and the server.

Answers are made as bytes, so that botocore's own model parses them.
"""

import json
import re
import threading
from urllib.parse import parse_qsl, urlencode

from botocore.exceptions import ReadTimeoutError
from botocore.httpsession import URLLib3Session

from tests.cloud.ec2.account import PRICES
from tests.cloud.ec2.capacity import PlacementGroups, Reservations
from tests.cloud.ec2.replies import error, reply

_EKS_IMAGE = re.compile(r"/aws/service/eks/optimized-ami/1\.34/amazon-linux-2023/(\w+/\w+)/[\w.-]+/image_id")
_COUNT = "TargetCapacitySpecification.TotalTargetCapacity"
_BOUGHT_AS = "TargetCapacitySpecification.DefaultTargetCapacityType"
_FULL = ("ReservationCapacityExceeded", "The reservation is full")
_OVERRIDE = "LaunchTemplateConfigs.1.Overrides.1."
_SPOT_SHARE = 0.4


class Wire:
    def __init__(self, account):
        self.account = account
        self.calls = []  # (action, parameters)
        self.failures = {}  # action -> (code, message, status), or a list of them that is used up
        self.stock = None  # how many more instances can start
        self.shortage = ("InsufficientInstanceCapacity", "There is no capacity")
        self.lose_replies = False
        self.invented = None  # if a list: the ids of instances that moto, which is slow, never hears of
        self.hiding, self.hidden = False, set()
        self.placed_in = {}  # instance -> placement group
        self.zone_down = False  # then only instances that are named can be described
        self.reservations, self.groups = Reservations(account), PlacementGroups()
        self._tokens = {}
        self._lock = threading.Lock()
        self._http = URLLib3Session()

    def attach(self, session):
        session.events.register("provide-client-params", self._record)
        session.events.register("before-send", self.send)
        session.events.register("after-call.ec2.DescribeInstances", self._hide)
        session.events.register("after-call.ec2.DescribeInstances", self.reservations.annotate)
        session.events.register("after-call.ec2.DescribeSpotPriceHistory", self._price_spot)

    def sent(self, action):
        return [parameters for name, parameters in self.calls if name == action]

    def _record(self, params, model, **_):
        self.calls.append((f"{model.service_model.service_name}:{model.name}", dict(params)))

    def send(self, request, event_name, **_):
        assert request.url.startswith("http://127.0.0.1:"), request.url
        _, service, operation = event_name.split(".")
        if failure := self.failures.get(f"{service}:{operation}"):
            return error(service, *(failure.pop(0) if isinstance(failure, list) else failure))
        if operation == "DescribeInstances" and self.zone_down and "InstanceId." not in request.body:
            return error(service, "Unavailable", status=503)
        if operation == "DescribeCapacityReservations":
            return reply(200, self.reservations.described())
        if operation.endswith(("PlacementGroup", "PlacementGroups")):
            return self.groups.answer(operation, dict(parse_qsl(request.body)))
        if operation == "CreateFleet":
            with self._lock:
                return self._fleet(request)
        if operation == "TerminateInstances" and any(each in request.body for each in self.hidden):
            return error(service, "InvalidInstanceID.NotFound")
        if operation == "GetProducts":
            return self._products(json.loads(request.body))
        if operation == "GetParameter" and (name := json.loads(request.body)["Name"]).startswith("/aws/"):
            build = _EKS_IMAGE.fullmatch(name)
            if image := self.account.images.get(build[1]) if build else self.account.public.get(name):
                return reply(200, json.dumps({"Parameter": {"Value": image}}))
            return error(service, "ParameterNotFound")
        return None

    def _fleet(self, request):
        form = dict(parse_qsl(request.body))
        earlier, answer = self._tokens.get(form["ClientToken"], (form, None))
        if earlier != form:
            return error("ec2", "IdempotentParameterMismatch")
        if answer is None:
            status, answer = self._start(request, form)
            if status != 200:
                return reply(status, answer)
            self._tokens[form["ClientToken"]] = form, answer
        if self.lose_replies:
            raise ReadTimeoutError(endpoint_url=request.url)
        return reply(200, answer)

    def _start(self, request, form):
        asked = int(form[_COUNT])
        if self.invented is not None:
            return 200, self._invent(form, asked)
        count = asked if self.stock is None else min(asked, self.stock)
        if reservation := self.reservations.of_fleet(form):
            count, self.shortage = min(count, self.reservations.available(reservation)), _FULL
            form = form | {_BOUGHT_AS: "on-demand"}  # moto knows no other word for it
        if count < max((int(v) for k, v in form.items() if k.endswith("MinTargetCapacity")), default=1):
            count, answer = 0, "<CreateFleetResponse></CreateFleetResponse>"
        else:
            before = self.account.running()
            request.body = urlencode(form | {_COUNT: count})
            request.headers["Content-Length"] = str(len(request.body))
            response = self._http.send(request)
            if response.status_code != 200:
                return response.status_code, response.text
            answer = response.text
            self.hidden |= self.account.running() - before if self.hiding else set()
        if self.stock is not None:
            self.stock -= count
        if count < asked:
            answer = answer.replace("</CreateFleetResponse>", f"{self._errors(form)}</CreateFleetResponse>")
        return 200, answer

    def _invent(self, form, count):
        ids = [f"i-{len(self.invented) + n:017x}" for n in range(count)]
        self.invented += ids
        entry = f"<instanceIds>{''.join(f'<item>{each}</item>' for each in ids)}</instanceIds>{_best(form)}"
        started = f"<fleetInstanceSet><item>{entry}</item></fleetInstanceSet>"
        return f"<CreateFleetResponse>{started}</CreateFleetResponse>"

    def _errors(self, form):
        said = f"<errorCode>{self.shortage[0]}</errorCode><errorMessage>{self.shortage[1]}</errorMessage>"
        return f"<errorSet><item>{_best(form)}{said}</item></errorSet>"

    def _hide(self, parsed, **_):
        for reservation in parsed.get("Reservations", ()):
            reservation["Instances"] = [
                e for e in reservation["Instances"] if e["InstanceId"] not in self.hidden
            ]
            for each in reservation["Instances"]:
                each["Placement"]["GroupName"] = self.placed_in.get(each["InstanceId"], "")

    def _price_spot(self, parsed, **_):
        for each in parsed.get("SpotPriceHistory", ()):
            if each["SpotPrice"] == "0.00001":  # moto's, for everything
                each["SpotPrice"] = f"{PRICES.get(each['InstanceType'], 0.01) * _SPOT_SHARE:.6f}"

    def _products(self, asked):
        metal = {"Type": "TERM_MATCH", "Field": "tenancy", "Value": "Dedicated"} in asked["Filters"]
        items = [product(name, price) for name, price in PRICES.items() if name.endswith("metal") == metal]
        items.append(product("m5.2xlarge", 0))
        start = int(asked.get("NextToken", 0))
        more = {"NextToken": str(start + 4)} if start + 4 < len(items) else {}
        return reply(200, json.dumps({"PriceList": items[start : start + 4], **more}))


def _best(form):
    kind, subnet = form[f"{_OVERRIDE}InstanceType"], form[f"{_OVERRIDE}SubnetId"]
    pool = f"<overrides><instanceType>{kind}</instanceType><subnetId>{subnet}</subnetId></overrides>"
    return f"<launchTemplateAndOverrides>{pool}</launchTemplateAndOverrides>"


def product(name, price):
    term = {"priceDimensions": {"rate": {"unit": "Hrs", "pricePerUnit": {"USD": f"{price:.10f}"}}}}
    return json.dumps(
        {"product": {"attributes": {"instanceType": name}}, "terms": {"OnDemand": {"sku": term}}}
    )
