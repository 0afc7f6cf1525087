from provisor.policy.window import Window


def test_it_closes_once_pods_stop_arriving_and_then_stays_shut():
    window = Window(idle=1, longest=10)
    window.extend(100)
    window.extend(100.5)
    assert [window.take(now) for now in (101, 101.5, 102, 1000)] == [False, True, False, False]


def test_a_steady_stream_of_pods_is_solved_at_the_longest_wait():
    window = Window(idle=1, longest=10)
    for tick in range(20):
        window.extend(100 + tick / 2)
    assert window.closes_at == 110


def test_changes_of_room_open_it_and_never_extend_it():
    window = Window(idle=1, longest=10)
    window.open(100)
    window.open(100.9)
    assert window.closes_at == 101


def test_a_new_pod_does_not_wait_out_the_patience_for_old_ones():
    window = Window(idle=1, longest=10)
    window.open(100, patience=5)
    assert window.closes_at == 106
    window.extend(101)
    assert window.closes_at == 102


def test_a_solve_that_was_asked_for_is_remembered_until_it_is_made():
    window = Window(idle=1, longest=10)
    window.close_by(200)
    window.close_by(300)
    assert [window.take(now) for now in (199, 200, 300)] == [False, True, False]


def test_a_solve_that_was_asked_for_does_not_split_a_burst():
    window = Window(idle=1, longest=10)
    window.close_by(100.5)
    window.extend(100)
    assert window.closes_at == 101
