"""SparkApplication. Spark itself sizes the pods, from the fields or else from `sparkConf`."""

import re

from provisor.api.files.jobs.fields import Field
from provisor.api.files.jobs.job import Gang, Job, Manifest, Role, stated_resources
from provisor.api.files.jobs.templates import appended, merged, merged_spec, partial_template, spec_field
from provisor.api.units import milli, quoted
from provisor.api.wire import Body
from provisor.model.errors import InvalidInput

_MIB, _LEAST_OVERHEAD = 2**20, 384
_SIZE = re.compile(r"([0-9]{1,15})(b|[kmgtp]b?)?")
_DEVICE = re.compile(r"spark\.(driver|executor)\.resource\.([^.]+)\.amount")
_ENDED = ("SUCCEEDING", "COMPLETED", "FAILED")
_AS_IN_A_POD = ("nodeSelector", "affinity", "hostNetwork", "priorityClassName", "schedulerName")


def read_application(job: Manifest) -> Job:
    spec, state = job.spec, job.status["applicationState"]["state"].text()
    own = {"sparkoperator.k8s.io/app-name": job.name}
    executors, dynamic = _executors(spec, running=state == "RUNNING")
    drivers = int(spec["mode"].choice("cluster", "client", "in-cluster-client") == "cluster")
    roles = [
        Role(
            name,
            count,
            _template(spec, name),
            own | {"spark-role": name},
            f"{job.name}-{short}",
            minimum,
            reserved=count,
        )
        for name, short, count, minimum in (
            ("driver", "driver", drivers, drivers),
            ("executor", "exec", executors, 0),
        )
    ]
    options = spec["batchSchedulerOptions"]
    # The driver creates the executors, so it must be able to start alone.
    gang = Gang(
        job.name,
        roles,
        1,
        f"spark-{job.name}-pg",
        options["queue"].text(),
        options["priorityClassName"].text(),
        stated_resources(options["resources"]),
    )
    notes = ["executors that dynamic allocation may add are not planned"] if dynamic else []
    return Job([gang], [own], spec["suspend"].flag(), state in _ENDED, notes=notes)


def _executors(spec: Field, running: bool) -> tuple[int, bool]:
    """How many it starts with, and whether that may change."""
    conf, allocation = spec["sparkConf"], spec["dynamicAllocation"]
    instances = spec["executor"]["instances"] or conf["spark.executor.instances"]
    if not (allocation["enabled"].flag() or conf["spark.dynamicAllocation.enabled"].text().lower() == "true"):
        return _count(instances, 1), False
    least, initial = (
        _count(allocation[name] or conf[f"spark.dynamicAllocation.{name}"], 0)
        for name in ("minExecutors", "initialExecutors")
    )
    return (least if running else max(least, initial, _count(instances, 0))), True


def _template(spec: Field, role: str) -> Body:
    own, conf = spec[role], spec["sparkConf"]
    if not own:
        raise own.error("it is missing", "add it, with cores and memory")
    template = partial_template(own["template"])
    containers = template["spec"].get("containers") or [{}]
    main = next(
        (each for each in containers if each.get("name") == f"spark-kubernetes-{role}"), containers[0]
    )
    requests = {"cpu": _cpu(spec, role), "memory": f"{_memory(spec, role)}Mi", **_devices(spec, role)}
    sized = [
        merged(each, {"resources": {"requests": requests}}) if each is main else each for each in containers
    ]
    template = merged_spec(template, {"containers": sized})
    for prefix in ("spark.kubernetes.node.selector.", f"spark.kubernetes.{role}.node.selector."):
        selector = {
            k.removeprefix(prefix): v.text() for k, v in conf.entries().items() if k.startswith(prefix)
        }
        template = merged(template, {"spec": {"nodeSelector": selector}})
    mounted = {each["name"].text() for each in own["volumeMounts"].items()}
    volumes = spec_field(spec["volumes"], "volumes").get("spec", {}).get("volumes", ())
    for patch in (
        {"metadata": {name: own[name].texts() for name in ("labels", "annotations")}},
        {"spec": {"volumes": [each for each in volumes if each.get("name") in mounted]}},
        spec_field(spec["nodeSelector"], "nodeSelector"),
        spec_field(own["sidecars"], "containers"),
        spec_field(own["initContainers"], "initContainers"),
        *(spec_field(own[name], name) for name in _AS_IN_A_POD),
    ):
        template = merged(template, patch)
    spec_field(own["tolerations"], "tolerations")
    return appended(template, "tolerations", own["tolerations"].value)


def _cpu(spec: Field, role: str) -> str:
    conf = spec["sparkConf"]
    if request := spec[role]["coreRequest"] or conf[f"spark.kubernetes.{role}.request.cores"]:
        text = request.text()
        try:
            milli(text)
        except InvalidInput as error:
            raise error.within(field=request.path) from None
        return text
    return str(_count(spec[role]["cores"] or conf[f"spark.{role}.cores"], 1))


def _memory(spec: Field, role: str) -> int:
    """In MiB: the heap and its overhead, and an executor's memory for Python and off the heap."""
    own, conf = spec[role], spec["sparkConf"]
    language = spec["type"].choice("Scala", "Java", "Python", "R")
    heap = _mebibytes(own["memory"] or conf[f"spark.{role}.memory"], 1024)
    factor = _factor(
        conf[f"spark.{role}.memoryOverheadFactor"]
        or spec["memoryOverheadFactor"]
        or conf["spark.kubernetes.memoryOverheadFactor"],
        0.1 if language in ("Scala", "Java") else 0.4,
    )
    usual = max(int(heap * factor), _mebibytes(conf[f"spark.{role}.minMemoryOverhead"], _LEAST_OVERHEAD))
    total = heap + _mebibytes(own["memoryOverhead"] or conf[f"spark.{role}.memoryOverhead"], usual)
    if role == "executor" and language == "Python":
        total += _mebibytes(conf["spark.executor.pyspark.memory"], 0)
    if role == "executor" and conf["spark.memory.offHeap.enabled"].text().lower() == "true":
        total += _mebibytes(conf["spark.memory.offHeap.size"], 0, bare="b")
    return total


def _devices(spec: Field, role: str) -> dict[str, int]:
    conf, gpu, devices = spec["sparkConf"], spec[role]["gpu"], {}
    for key, amount in conf.entries().items():
        if (match := _DEVICE.fullmatch(key)) and match[1] == role:
            vendor = conf[f"spark.{role}.resource.{match[2]}.vendor"].required("name it, like nvidia.com")
            devices[f"{vendor.text()}/{match[2]}"] = _count(amount, 0)
    if gpu:
        name = gpu["name"].required("name the resource, like nvidia.com/gpu").text()
        devices[name] = gpu["quantity"].required("say how many").count(0)
    return devices


def _count(source: Field, default: int) -> int:
    """In `sparkConf` a number is text."""
    if isinstance(source.value, str) and re.fullmatch(r"\s*[0-9]{1,18}\s*", source.value):
        source = source.holding(int(source.value))
    return source.count(default)


def _mebibytes(source: Field, default: int, bare: str = "m") -> int:
    """`bare` is the unit of a number that has none."""
    if not source:
        return default
    if not (match := _SIZE.fullmatch(source.text().strip().lower())):
        raise source.error(
            f"{quoted(source.value)} is not a size that Spark reads", "write it like 512m or 4g"
        )
    return (int(match[1]) << 10 * "bkmgtp".index((match[2] or bare)[0])) // _MIB


def _factor(source: Field, default: float) -> float:
    if source and not re.fullmatch(r"[0-9]{1,6}\.?[0-9]*|\.[0-9]+", source.text().strip()):
        raise source.error(f"{quoted(source.value)} is not a factor", 'write it like "0.2"')
    return float(source.value) if source else default
