from provisor.controller.events import REWORDED_AGAIN_SECONDS, SAME_AGAIN_SECONDS, Recorder, Repeats
from provisor.model.actions import Notify
from provisor.model.cluster import Ref
from provisor.model.reasons import Reason


def event(name="pod", code="NoFit", message="too large", warning=True):
    return Notify(Ref("Pod", name, "default"), Reason(code, message), warning)


def test_the_same_event_is_posted_again_only_before_it_would_expire():
    repeats = Repeats()
    assert [repeats.is_news(event(), now) for now in (0, 1, 600, SAME_AGAIN_SECONDS)] == [
        True,
        False,
        False,
        True,
    ]


def test_another_object_or_reason_is_news():
    repeats = Repeats()
    assert all(repeats.is_news(each, 0) for each in (event(), event("other"), event(code="LimitReached")))


def test_a_reworded_warning_waits_and_a_new_step_does_not():
    repeats = Repeats()
    repeats.is_news(event(), 0)
    assert not repeats.is_news(event(message="still too large"), 1)
    assert repeats.is_news(event(message="still too large"), REWORDED_AGAIN_SECONDS)
    assert all(repeats.is_news(event(code="Nominated", message=name, warning=False), 40) for name in "ab")


def test_in_a_large_burst_only_some_pods_are_told_of_their_machine_and_all_of_a_fault():
    recorder = Recorder(None, lambda: True)
    for now, count in (0, 1000), (30, 1000), (3600, 10):
        for index in range(count):
            recorder.record(event(f"{now}-{index}", "Nominated", warning=False), now)
            recorder.record(event(f"{now}-{index}"), now)
    assert (len(recorder._routine), len(recorder._urgent)) == (200 + 30 + 10, 2010)
