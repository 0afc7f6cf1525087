"""The EC2 provider, put together from its parts."""

import logging
import math
from collections.abc import Sequence

from msgspec.structs import replace

from provisor.cloud.ec2 import tags
from provisor.cloud.ec2.aws import Aws
from provisor.cloud.ec2.cache import Cache
from provisor.cloud.ec2.families import FAMILIES, Boot
from provisor.cloud.ec2.instances import SHUTDOWN, VISIBILITY, Instances
from provisor.cloud.ec2.launcher import Launcher
from provisor.cloud.ec2.market import Market, MarketReader
from provisor.cloud.ec2.nodes import Nodes
from provisor.cloud.ec2.notices import Queue
from provisor.cloud.ec2.placement import CLUSTER, ID_LABEL, GangGroups
from provisor.cloud.ec2.shapes import LABEL, Shape
from provisor.cloud.ec2.site import Site, SiteReader
from provisor.cloud.ec2.spec import read_spec
from provisor.cloud.ec2.subnets import Addresses
from provisor.cloud.ec2.templates import Templates
from provisor.cloud.provider import Clock, CloudError, Options, Pace
from provisor.model import keys
from provisor.model.catalog import Catalog
from provisor.model.errors import InvalidInput
from provisor.model.instances import Failure, Instance, LaunchRequest, LaunchResult, Notice
from provisor.model.labels import Taint
from provisor.model.provisioners import Provisioner
from provisor.model.reasons import Code, Reason
from provisor.model.values import FrozenMap

log = logging.getLogger(__name__)

OPTIONS = {
    "interruption-queue": "the name or URL of the SQS queue that gets EC2's warnings",
    "isolated": "true never to call the Pricing API",
    "prices": "a CSV file whose prices override AWS's",
    "refresh-seconds": "the time between listings of instances",
}
_LONGEST_POLL = 5  # a process that is told to stop waits for it


class Ec2:
    def __init__(self, aws: Aws, options: Options, clock: Clock) -> None:
        cluster, every = tags.check_cluster(options.cluster), options.seconds("refresh-seconds", 30.0)
        queue = options.values.get("interruption-queue", "")
        if options.catalog:
            fix = "remove it, and give prices with --provider-option prices=FILE"
            raise InvalidInput(
                field="--catalog", cause="the ec2 provider reads its catalog from AWS", fix=fix
            )
        self._cache = Cache(clock)
        self._market = MarketReader(aws, self._cache, clock, options)
        addresses, self._gang_groups = Addresses(clock), GangGroups(aws, clock, cluster)
        self._sites = SiteReader(aws, self._cache, addresses, self._market, cluster)
        self._templates = Templates(aws, clock, cluster, idle_seconds=2 * every)
        self._instances = Instances(aws, clock, cluster, options.client)
        self._launcher = Launcher(
            aws,
            clock,
            self._market,
            self._sites,
            self._templates,
            self._instances,
            addresses,
            self._gang_groups,
        )
        self._queue = None
        # Readers compete for messages, so a shadow would take them from whoever has to act.
        if queue and not options.read_only:
            self._queue = Queue(aws, clock, queue, min(int(every), _LONGEST_POLL), min(int(every), 30))
        elif not options.read_only:
            log.info("no interruption-queue is set, so spot instances will be lost without warning")
        self.pace = Pace(
            listing=max(1.0, every),
            notices=0.5 if self._queue else math.inf,
            tidy=max(1.0, 2 * every),
            visibility=VISIBILITY,
            shutdown=SHUTDOWN,
        )
        self._catalogs: dict[str, tuple[object, Catalog]] = {}
        self._remarks: set[str] = set()

    def check(self, provisioner: Provisioner) -> list[Reason]:
        template = provisioner.template
        try:
            site = self._site(provisioner)
            labels = {**template.labels, keys.PROVISIONER: provisioner.name}
            taints = (*template.taints, *template.startup_taints, Taint(keys.RESERVED))
            boot = Boot(
                site.cluster,
                site.spec.user_data,
                template.kubelet,
                labels,
                taints,
                Nodes(site.spec, template.kubelet).raid,
            )
            FAMILIES[site.spec.family].user_data(boot)
            catalog = self.catalog(provisioner)
        except InvalidInput as error:
            return [Reason(Code.INVALID_SPEC, str(error))]
        except CloudError as error:
            return [Reason(Code.CLOUD_UNAVAILABLE, str(error))]
        if not catalog.types:
            fix = "check spec.provider.image, the prices and the kubelet's reservations"
            return [Reason(Code.NO_INSTANCE_TYPES, f"no type has an image, a price and room for pods; {fix}")]
        refusal = self._launcher.refusal(provisioner)
        return [Reason(Code.LAUNCH_REFUSED, f"{refusal.code}: {refusal.message}")] if refusal else []

    def catalog(self, provisioner: Provisioner) -> Catalog:
        site, market = self._site(provisioner), self._market.read()
        remarks, said = market.remarks(), self._remarks
        self._remarks = set(remarks)
        for remark in remarks:
            if remark not in said:
                log.warning("%s", remark)
        # A cluster placement group lies in the zone of its first instance.
        group = site.placement_group
        only = (
            self._instances.placement_groups.get(group.name) if group and group.strategy == CLUSTER else None
        )
        inputs = market, site, only, provisioner.template.kubelet, provisioner.requirements
        earlier, catalog = self._catalogs.get(provisioner.name, (None, None))
        if catalog is None or inputs != earlier:
            fresh = _catalog(provisioner, site, market, only)
            catalog = catalog if catalog == fresh and catalog else fresh
            self._catalogs[provisioner.name] = inputs, catalog
        return catalog

    def launch(self, request: LaunchRequest) -> LaunchResult:
        return self._launcher.launch(request)

    def instances(self) -> list[Instance]:
        return self._instances.all()

    def terminate(self, ids: Sequence[str]) -> dict[str, Failure]:
        return self._instances.terminate(ids)

    def disown(self, ids: Sequence[str]) -> dict[str, Failure]:
        return self._instances.disown(ids)

    def notices(self) -> list[Notice]:
        return self._queue.receive() if self._queue else []

    def acknowledge(self, notices: Sequence[Notice]) -> None:
        if self._queue:
            self._queue.acknowledge(notices)

    def tidy(self) -> None:
        self._templates.tidy()
        self._gang_groups.tidy(self._instances.placement_groups)

    def data_ages(self) -> dict[str, float]:
        return self._cache.ages()

    def _site(self, provisioner: Provisioner) -> Site:
        spec = read_spec(provisioner.template.provider)
        self._gang_groups.in_use |= bool(spec.placement_group and spec.placement_group.per_gang)
        return self._sites.read(spec)


def _catalog(provisioner: Provisioner, site: Site, market: Market, only_zone: str | None) -> Catalog:
    named = {
        value
        for rule in provisioner.requirements
        if rule.operator == "In" and rule.key in (keys.INSTANCE_TYPE, f"{LABEL}size")
        for value in rule.values
    }

    def image(shape: Shape) -> str | None:
        # Bare metal takes many minutes to boot, so it is bought only by name.
        wanted = not shape.metal or named & {shape.name, shape.labels[f"{LABEL}size"]}
        booted, reserved = (
            site.image_for(shape),
            any(e.instance_type == shape.name for e in site.reservations),
        )
        return booted.id if booted and (wanted or reserved) else None

    zones = {zone: bool(subnets) and only_zone in (None, zone) for zone, subnets in site.subnets.items()}
    labels = FrozenMap({ID_LABEL: site.placement_group.id} if site.placement_group else {})
    catalog = market.narrowed(
        Nodes(site.spec, provisioner.template.kubelet), zones, image, site.reservations, labels
    )
    unbootable = (
        f"{each.id} is not used, as no selected image boots on {each.instance_type}; select one"
        for each in site.reservations
        if each.instance_type not in catalog.by_name
    )
    return replace(catalog, remarks=(*site.remarks, *unbootable))
