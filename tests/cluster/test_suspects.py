"""When a node is blamed, and where a failed job goes. test_nodes.py has the same on Ray."""

from cluster import Job
from cluster.on_ray.bad_nodes import Suspects
from cluster.pool import Ticket

NODES = {"bad", "worse", "good"}


def ticket(**history):
    return Ticket(Job("a", lambda: None), 0, **history)


def test_a_node_is_blamed_for_the_third_job_that_finishes_elsewhere():
    suspects = Suspects()
    for name in "abc":
        suspects.failed(name, "bad")
    assert [suspects.finished(name, "good") for name in "axbyc"] == [[], [], [], [], ["bad"]]


def test_a_node_that_finishes_jobs_in_between_is_not():
    suspects = Suspects()
    for name in "abcdef":
        suspects.failed(name, "small")
        assert suspects.finished(name, "large") == suspects.finished(name.upper(), "small") == []


def test_a_failed_job_avoids_its_own_failures_first_and_then_those_of_others():
    suspects = Suspects()
    suspects.failed("a", "bad")
    suspects.failed("b", "worse")
    suspects.failed("c", "worse")
    assert suspects.places(ticket(), NODES) == NODES
    assert suspects.places(ticket(errors=["bad"]), NODES) == {"good"}
    assert suspects.places(ticket(errors=["bad"], losses=["good"]), NODES) == {"worse"}
    assert suspects.places(ticket(errors=["bad", "worse"]), {"bad", "worse"}) == {"bad"}
    assert suspects.shunned([ticket(errors=["bad"])], NODES) == {"bad", "worse"}
    assert suspects.shunned([ticket(errors=["bad"]), ticket()], NODES) == set()
