"""The provider's calls, on a real API server with stand-in controllers."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec.structs import replace

from provisor.cloud import CloudError, Options
from provisor.cloud.clusterapi import ClusterApi, names
from provisor.cloud.clusterapi.provider import ABANDONED_SECONDS
from provisor.cloud.conformance import ProviderSuite, Traits, launch_request
from provisor.kube import Forbidden, Invalid, Unknown
from provisor.model.errors import InvalidInput
from provisor.model.instances import FailureKind, InstanceState
from tests.builders import provisioner, require
from tests.cloud.clusterapi import objects
from tests.cloud.clusterapi.objects import CLUSTER, NAMESPACE
from tests.e2e.clusterapi import stand_ins
from tests.e2e.clusterapi.rig import ClusterApiRig


@pytest.fixture
def rig(sandbox, baseline):
    return ClusterApiRig(sandbox.client)


class TestConformance(ProviderSuite):
    pass


class TestShortagesAtMaxSize:
    """Unlike the infrastructure's, this shortage is known at once, and a gang gets all or nothing."""

    @pytest.fixture
    def rig(self, sandbox, baseline):
        rig = ClusterApiRig(sandbox.client)
        rig.traits = Traits()
        rig.client.delete(names.MACHINE_DEPLOYMENT, "large", NAMESPACE)
        rig.limit_stock = lambda count: cap(rig, "small", len(rig.machines()) + count)
        return rig

    test_partial = ProviderSuite.test_a_partial_result_has_both_instances_and_causes
    test_minimum = ProviderSuite.test_a_launch_below_its_minimum_starts_nothing


def cap(rig, name, most):
    rig.edit(names.MACHINE_DEPLOYMENT, name, metadata={"annotations": {names.MAX_SIZE: str(most)}})


def small(rig, count, min_count=1):
    request = launch_request(rig, count, min_count)
    return replace(request, choices=request.choices[:1])


def ids(result):
    return sorted(each.id for each in result.instances)


def causes(result):
    return {(each.kind, each.code) for each in result.failures}


def fail_at(rig, write, *, took_effect):
    """The process dies at this write from now."""
    last = rig.wire.writes + write

    def die(*_):
        if rig.wire.writes >= last:
            raise Unknown("killed")

    setattr(rig.wire, "after" if took_effect else "before", die)


def recover(rig):
    rig.wire.before = rig.wire.after = lambda *_: None


def test_a_crash_at_any_write_of_a_launch_loses_and_doubles_nothing(rig):
    cap(rig, "small", 0)
    for took_effect in (False, True):
        for write in range(1, 9):
            request = launch_request(rig, 2)
            fail_at(rig, write, took_effect=took_effect)
            assert not rig.start().launch(request).definite
            recover(rig)
            result = rig.start().launch(request)
            assert result.definite and len(result.instances) == 2
    assert len(rig.running()) == len(rig.machines()) == 32 and len(stand_ins.left_behind(rig.client)) == 96


@pytest.mark.parametrize("ended", [0, 1, 2])
def test_a_machine_that_has_gone_is_not_made_again_wherever_it_stood_in_its_launch(rig, ended):
    request = launch_request(rig, 3)
    started = ids(rig.start().launch(request))
    rig.client.delete(names.MACHINE, started.pop(ended), NAMESPACE)
    assert ids(rig.start().launch(request)) == started == sorted(rig.machines())


def test_an_interrupted_launch_keeps_its_plan_and_does_not_replace_what_ended_meanwhile(rig):
    cap(rig, "small", 1)
    request = launch_request(rig, 3)
    fail_at(rig, 7, took_effect=False)
    rig.start().launch(request)
    recover(rig)
    (first,) = rig.start().instances()
    assert rig.start().terminate([first.id]) == {} and not rig.running() and first.id not in rig.machines()
    cap(rig, "small", 9)
    result = rig.start().launch(request)
    assert [each.instance_type for each in result.instances] == ["large", "large"] and len(rig.running()) == 2


def test_a_launch_that_is_never_sent_again_is_tidied_away(rig):
    kept = ids(rig.start().launch(launch_request(rig, 1)))
    fail_at(rig, 4, took_effect=True)
    rig.start().launch(launch_request(rig, 3))
    recover(rig)
    rig.skew += 2 * ABANDONED_SECONDS
    provider = rig.start()
    provider.tidy()
    assert len(rig.running()) == 1 and len(rig.machines()) == 4, "a new leader may yet send it again"
    rig.skew += ABANDONED_SECONDS
    provider.tidy()
    assert sorted(rig.running()) == kept and {name for _, name in stand_ins.left_behind(rig.client)} == set(
        kept
    )


@pytest.mark.parametrize("kept", [False, True])
def test_a_machine_that_came_while_its_launch_was_interrupted_loses_its_mark(rig, kept):
    fail_at(rig, 4, took_effect=False)
    rig.start().launch(launch_request(rig, 1))
    recover(rig)
    (name,) = rig.running()
    assert names.UNFINISHED in rig.machines()[name]["metadata"]["annotations"]
    rig.start().disown([name]) if kept else rig.start().tidy()
    assert names.UNFINISHED not in rig.machines()[name]["metadata"]["annotations"]
    assert rig.running() == {name}


def test_a_refused_object_is_a_definite_failure_that_leaves_nothing(rig):
    def refuse(verb, kind, *_):
        if (verb, kind) == ("create", objects.SERVER):
            raise Forbidden("cannot create rackservers: exceeded quota", 403)

    request, rig.wire.before = launch_request(rig, 3), refuse
    rig.wire.after = lambda *_: rig.controller.step()
    result = rig.start().launch(request)
    assert not result.instances and causes(result) == {(FailureKind.CONFIG, "Refused")}
    assert (
        "exceeded quota" in result.failures[0].message and result.failures[0].scope.instance_type == "small"
    )
    assert not rig.running() and not stand_ins.left_behind(rig.client)


def test_a_refusal_names_the_field_and_does_not_quote_a_templates_content(rig):
    def refuse(verb, kind, *_):
        if (verb, kind) == ("create", objects.CONFIG):
            raise Invalid('spec.files[0]: Invalid value: {"path":"/key","content":"a\nhunter2"}: twice', 422)

    request, rig.wire.before = launch_request(rig, 1), refuse
    (failure,) = rig.start().launch(request).failures
    assert "spec.files[0]: Invalid value" in failure.message and "hunter2" not in failure.message


def test_a_template_that_changes_during_a_launch_is_not_mixed_with_the_old(rig):
    request = launch_request(rig, 1)
    fail_at(rig, 1, took_effect=True)
    rig.start().launch(request)
    recover(rig)
    rig.edit(names.MACHINE_DEPLOYMENT, "small", spec={"template": {"spec": {"version": "v1.34.0"}}})
    assert causes(rig.start().launch(request)) == {(FailureKind.CONFIG, "TemplateChanged")}
    assert not rig.running() and not stand_ins.left_behind(rig.client)


class TestWhereScalingAMachineDeploymentGoesWrong:
    """Each begins with three Machines, and none may write the MachineDeployment."""

    @pytest.fixture
    def three(self, rig):
        rig.provider = rig.start()
        started = ids(rig.provider.launch(small(rig, 3)))
        yield started
        assert rig.client.get(names.MACHINE_DEPLOYMENT, "small", NAMESPACE)["metadata"]["generation"] == 1

    def test_m1_the_machine_that_is_named_goes(self, rig, three):
        assert rig.running() == set(three) and rig.provider.terminate([three[1]]) == {}
        assert names.SKIP_DRAIN in rig.machines()[three[1]]["metadata"]["annotations"]
        assert rig.running() == set(rig.machines()) == {three[0], three[2]}

    def test_m2_one_that_is_still_booting_does_not_go_in_its_place(self, rig, three):
        rig.limit_stock(2)
        assert rig.running() == set(three[:2]) and rig.provider.terminate([three[1]]) == {}
        rig.limit_stock(1)
        assert rig.running() == {three[0], three[2]}

    def test_m3_one_that_somebody_else_is_deleting_does_not_count_for_it(self, rig, three):
        rig.running()
        rig.rack.slow_to_end.add(three[0])
        rig.client.delete(names.MACHINE, three[0], NAMESPACE)
        assert rig.provider.terminate([three[1]]) == {} and rig.running() == {three[0], three[2]}

    def test_m4_one_that_is_going_delays_no_launch_and_counts_against_max_size(self, rig, three):
        rig.running()
        cap(rig, "small", 4)
        rig.rack.slow_to_end.add(three[1])
        rig.provider.terminate([three[1]])
        result = rig.provider.launch(small(rig, 2))
        assert causes(result) == {(FailureKind.CAPACITY, "MaxSizeReached")}
        assert rig.running() == {*three, *ids(result)} and len(result.instances) == 1
        assert [each.id for each in rig.provider.instances() if each.shutting_down] == [three[1]]

    def test_m5_one_that_somebody_else_deleted_is_reported_and_not_replaced(self, rig, three):
        rig.running()
        rig.client.delete(names.MACHINE, three[1], NAMESPACE)
        assert rig.running() == set(rig.machines()) == {three[0], three[2]}
        (ended,) = (each for each in rig.provider.instances() if each.state == InstanceState.TERMINATED)
        assert ended.id == three[1] and not ended.shutting_down
        rig.skew += 600
        assert len(rig.provider.instances()) == 2

    @pytest.mark.parametrize(("most", "total"), [(9, 7), (6, 6)])
    def test_m6_two_launches_at_once_add_up_within_max_size(self, rig, three, most, total):
        cap(rig, "small", most)
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(rig.provider.launch, [small(rig, 2), small(rig, 2)]))
        assert len(rig.running()) == total

    def test_m7_a_gang_that_would_pass_max_size_gets_none(self, rig, three):
        cap(rig, "small", 5)
        assert rig.provider.catalog(rig.provisioner).by_name["small"].offerings[0].remaining == 2
        result = rig.provider.launch(small(rig, 4, min_count=4))
        assert causes(result) == {(FailureKind.CAPACITY, "MaxSizeReached")} and rig.running() == set(three)


def test_a_machine_that_another_process_disowned_is_not_taken_for_terminated(rig):
    provider = rig.start()
    started = ids(provider.launch(launch_request(rig, 1)))
    assert rig.start().disown(started) == {} and provider.instances() == []


def test_a_paused_cluster_is_not_written_to_and_is_no_shortage(rig):
    provider, request = rig.start(), launch_request(rig, 1)
    started = ids(provider.launch(launch_request(rig, 1)))
    rig.edit(names.CLUSTER, CLUSTER, spec={"paused": True})
    writes = rig.wire.writes
    assert [each.code for each in provider.check(rig.provisioner)] == ["ClusterPaused"]
    assert causes(provider.launch(request)) == {(FailureKind.CONFIG, "ClusterPaused")}
    assert [each.code for each in provider.terminate(started).values()] == ["ClusterPaused"]
    assert [each.paused for each in provider.instances()] == [True] and rig.wire.writes == writes


def test_a_machine_that_is_taken_away_in_a_pause_as_by_clusterctl_move_has_not_ended(rig):
    provider = rig.start()
    started = ids(provider.launch(launch_request(rig, 1)))
    rig.running()
    rig.edit(names.CLUSTER, CLUSTER, spec={"paused": True})
    rig.client.delete(names.MACHINE, started[0], NAMESPACE)
    rig.edit(names.MACHINE, started[0], metadata={"finalizers": None})
    assert provider.instances() == []
    rig.edit(names.CLUSTER, CLUSTER, spec={"paused": False})
    assert [each.state for each in provider.instances()] == [InstanceState.TERMINATED]


def test_a_kind_of_template_that_cannot_be_listed_stops_only_those_that_use_it(rig):
    def fail(verb, kind, *_):
        if (verb, kind) == ("list", objects.CONFIG_TEMPLATE):
            asked.append(kind)
            raise Unknown("conversion webhook failed", status)

    stand_ins.put(rig.client, *objects.offered("plain", 2, "1", bootstrap={"dataSecretName": "join"}))
    asked, status, rig.wire.before = [], 500, fail
    catalog = rig.start().catalog(rig.provisioner)
    assert list(catalog.by_name) == ["plain"] and len(asked) == 1
    assert ["conversion webhook failed" in each for each in catalog.remarks] == [True, True]
    status = 0  # no answer at all
    assert [each.code for each in rig.start().check(rig.provisioner)] == ["CloudUnavailable"]


def test_a_failed_preflight_check_passes_a_launch_to_the_next_choice(rig):
    provider, request = rig.start(), launch_request(rig, 1)
    rig.edit(names.MACHINE_DEPLOYMENT, "small", spec={"template": {"spec": {"version": "v1.33.0"}}})
    result = provider.launch(request)
    assert causes(result) == {(FailureKind.CONFIG, "PreflightCheckFailed")}
    assert [each.instance_type for each in result.instances] == ["large"] and not provider.check(
        rig.provisioner
    )
    only_small = provisioner(requirements=[require(names.DEPLOYMENT, "In", "small")])
    assert [each.code for each in provider.check(only_small)] == ["PreflightCheckFailed"]


def test_only_this_clusters_machine_deployments_that_opt_in_are_sold_and_a_broken_one_stops_no_other(rig):
    def labelled(name, value):
        body = objects.machine_deployment(name)
        return body | {"metadata": body["metadata"] | {"labels": {names.OFFERING: value} if value else {}}}

    absent = {"apiGroup": objects.SERVER.group, "kind": "MoonMachineTemplate", "name": "x"}
    stand_ins.put(
        rig.client,
        *(labelled(name, value) for name, value in {"out": "false", "silent": "", "yes": "yes"}.items()),
        *objects.offered("theirs", 2, "1", clusterName="staging"),
        objects.machine_deployment("lost"),
        objects.machine_deployment("moon", infrastructureRef=absent),
    )
    catalog = rig.start().catalog(rig.provisioner)
    assert set(catalog.by_name) == {"small", "large"}
    said = (
        "there is no RackServerTemplate lost",
        "does not serve MoonMachineTemplate",
        "neither true nor false",
    )
    assert all(part in remark for part, remark in zip(said, catalog.remarks, strict=True))


def test_the_cluster_is_found_if_only_one_fits_and_is_never_guessed(rig):
    assert rig.start("", "").check(rig.provisioner) == []
    stand_ins.put(rig.client, objects.cluster("staging"))
    assert rig.start(CLUSTER, "").check(rig.provisioner) == []
    (unsure,) = rig.start("", "").check(rig.provisioner)
    assert "fleet/prod, fleet/staging" in unsure.message
    (empty,) = rig.start("staging").check(rig.provisioner)
    assert f"no MachineDeployment of Cluster staging has the label {names.OFFERING}" in empty.message
    with pytest.raises(CloudError, match="there is no Cluster prod in the namespace default"):
        rig.start(CLUSTER, "default").instances()


def test_settings_for_another_cloud_are_refused(rig):
    (problem,) = rig.start().check(provisioner(provider='{"subnets": []}'))
    assert "spec.provider" in problem.message and "subnets" in problem.message


def test_a_second_kubeconfig_is_used_in_place_of_the_workload_clusters(rig, sandbox):
    def start(kubeconfig):
        return ClusterApi(
            Options(CLUSTER, values={"kubeconfig": str(kubeconfig)}, client=rig.wire), time.time
        )

    rig.throttle(True)
    assert start(sandbox.folder.kubeconfig).check(rig.provisioner) == []
    with pytest.raises(InvalidInput, match="no such file; give the kubeconfig of the management cluster"):
        start("absent")
