"""When a reservation ends and its instance runs on, price and label the Machine as what it now is."""

from provisor.model import keys
from provisor.model.catalog import Choice
from provisor.model.machines import Machine
from provisor.model.reasons import Code, Reason
from provisor.model.values import FrozenMap
from provisor.policy.state import Changes, Cluster, offerings


def follow(cluster: Cluster, changes: Changes, machine: Machine) -> None:
    launched, instance = (
        machine.status.launched,
        cluster.snapshot.cloud.instances.get(machine.status.instance_id),
    )
    if not (launched and instance) or instance.capacity_type == keys.RESERVED_CAPACITY:
        return
    if launched.capacity_type == keys.RESERVED_CAPACITY and machine.provisioner in cluster.snapshot.catalogs:
        price = offerings.price_now(cluster, machine.provisioner, instance.place)
        changes.edit_status(machine.name, launched=Choice(*instance.place, price))
        message = (
            f"its reservation has ended, and it runs on as {instance.capacity_type} at {price:g} per hour"
        )
        changes.notify(machine, Reason(Code.RESERVATION_ENDED, message), warning=True)
    node = cluster.node_of(machine)
    if node and node.labels.get(keys.CAPACITY_TYPE) == keys.RESERVED_CAPACITY:
        labels = {
            key: value for key, value in node.labels.items() if not key.startswith(keys.RESERVATION_LABELS)
        }
        changes.edit_node(node.name, labels=FrozenMap(labels | {keys.CAPACITY_TYPE: instance.capacity_type}))
