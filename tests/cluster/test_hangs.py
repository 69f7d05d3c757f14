import pytest

from cluster.hangs import Silence


def first_alarm(cpu_share, sign_every=None, excused_until=0):
    """The second at which a job is given up, with a limit of 10 s."""
    now = 0
    silence = Silence(10, cpu=lambda: now * cpu_share, clock=lambda: now)
    for now in range(1, 1000):
        if silence.check(now // sign_every if sign_every else 0, excused=now <= excused_until):
            return now
    return None


@pytest.mark.parametrize(
    ("job", "alarm"),
    [
        ({"cpu_share": 0}, 11),
        ({"cpu_share": 0.005}, 11),  # A loop of sleeps.
        ({"cpu_share": 0, "sign_every": 10}, None),
        ({"cpu_share": 0.1, "sign_every": 90}, None),  # Slow steps on a crowded machine.
        ({"cpu_share": 1}, 101),  # An endless loop.
        ({"cpu_share": 0, "excused_until": 500}, 511),
    ],
    ids=str,
)
def test_when_silence_is_a_hang(job, alarm):
    assert first_alarm(**job) == alarm
