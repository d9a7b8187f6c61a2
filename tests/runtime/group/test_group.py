import logging
import socket
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
import zmq

import rlspark
from rlspark.runtime.driver.processes import LocalProcesses
from rlspark.runtime.group import mailbox
from rlspark.runtime.group.driver import groups_of
from rlspark.runtime.group.job import BrokenGroupError
from rlspark.runtime.group.peers import Peers
from rlspark.runtime.options import pinned
from tests.runtime.group.jobs import SIZE, Adding
from tests.waiting import eventually

WORKERS = 6
ADDING = Adding(WORKERS)


@pytest.fixture(scope="module")
def rl():
    with rlspark.RLContext(LocalProcesses(WORKERS), min_workers=WORKERS, max_workers=WORKERS) as context:
        yield context


@pytest.fixture(autouse=True)
def disbanded(rl, monkeypatch):
    monkeypatch.setattr(logging.getLogger("rlspark"), "propagate", True)
    yield
    groups_of(rl).disband(rl, rl.worker_ids())


def run(rl, job=ADDING, parcels=None):
    return groups_of(rl).run(rl, rl.worker_ids()[: job.members], job, parcels)


def listening(rl):
    computing = [child for node in rl.status().nodes for child in psutil.Process(node.pid).children()]
    return [each.laddr for child in computing for each in child.net_connections() if each.status == "LISTEN"]


def test_peers_add_up_without_the_driver_and_close_their_ports(rl):
    parcels = list("abcdef")
    assert run(rl, parcels=parcels).value == ADDING.expected(parcels)
    before, outcome = rl.status(), run(rl)
    after = rl.status()
    assert outcome.value == ADDING.expected()
    assert 3 * 2 < outcome.traffic / (4 * SIZE) < 3 * 4
    assert after.bytes_up + after.bytes_down - before.bytes_up - before.bytes_down < SIZE / 4
    assert [address.ip for address in listening(rl)] == ["127.0.0.1"] * WORKERS
    groups_of(rl).disband(rl, rl.worker_ids())
    eventually(lambda: not listening(rl))


def test_through_the_pipeline_the_sums_are_the_same_and_the_log_says_why(rl, monkeypatch, caplog):
    monkeypatch.setenv("RLSPARK_SUMS", " Pipeline")
    assert run(rl, parcels=list("abcdef")).value == ADDING.expected(list("abcdef"))
    assert "through the driver, which is slower, because RLSPARK_SUMS is pipeline" in caplog.text
    assert not listening(rl)


def test_an_unknown_path_is_refused(rl, monkeypatch):
    monkeypatch.setenv("RLSPARK_SUMS", "pipline")
    with pytest.raises(rlspark.InputError, match=r"RLSPARK_SUMS.*pipeline"):
        run(rl)


@pytest.mark.slow
def test_members_that_cannot_reach_each_other_go_through_the_driver(rl, caplog, monkeypatch):
    put = rl.put
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))

        def with_a_wrong_port(value):
            return put([*value[:-1], mailbox.Contact(*deaf.getsockname())] if isinstance(value, list) else value)

        monkeypatch.setattr(rl, "put", with_a_wrong_port)
        assert run(rl).value == ADDING.expected()
    assert "because 127.0.0.1 cannot reach 127.0.0.1" in caplog.text


def test_bytes_that_are_not_the_groups_are_ignored(rl):
    run(rl)
    with zmq.Context() as context:
        for address in listening(rl):
            with context.socket(zmq.PUSH) as stray:
                stray.connect(f"tcp://{address.ip}:{address.port}")
                stray.send(bytes(100))
    assert run(rl).value == ADDING.expected()


def test_a_members_error_is_shown_as_it_was_raised_and_not_retried(rl):
    attempts = []
    with pytest.raises(KeyError, match="of the job's own"):
        groups_of(rl).despite_losses(lambda: attempts.append(None) or run(rl, Adding(WORKERS, "error")))
    assert len(attempts) == 1
    assert run(rl).value == ADDING.expected()


@pytest.mark.parametrize("mishap", ["SIGKILL", pytest.param("SIGSTOP", marks=pytest.mark.slow)])
def test_a_member_that_dies_or_freezes_breaks_the_group_and_the_next_one_works(rl, mishap):
    with pytest.raises(BrokenGroupError):
        run(rl, Adding(WORKERS, mishap))
    assert run(rl).value == ADDING.expected()


def test_a_job_that_always_crashes_is_given_up(rl):
    with pytest.raises(rlspark.TaskFailedError, match=r"broke 4 times in a row.*killed by SIGKILL"):
        groups_of(rl).despite_losses(lambda: run(rl, Adding(2, "SIGKILL")))


def test_groups_with_common_workers_take_turns(rl):
    jobs = [Adding(3), ADDING] * 2
    with ThreadPoolExecutor(len(jobs)) as pool:
        assert list(pool.map(lambda job: run(rl, job).value, jobs)) == [job.expected() for job in jobs]


def test_a_task_that_waits_behind_a_follower_runs_within_two_jobs(rl):
    run(rl)
    other = rl.submit(pinned(abs, rl.worker_ids()[-1]), -1)
    for _ in range(2):
        assert run(rl).value == ADDING.expected()
    assert other.done()


def test_members_whose_connections_keep_breaking_go_through_the_driver(rl, monkeypatch, caplog):
    def breaking(*_):
        raise BrokenGroupError("a worker lost touch")

    monkeypatch.setattr(Peers, "run", breaking)
    assert groups_of(rl).despite_losses(lambda: run(rl)).value == ADDING.expected()
    assert "because their connections keep breaking" in caplog.text
