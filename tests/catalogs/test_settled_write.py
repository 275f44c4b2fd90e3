import pytest

from reconciler.core.errors import ReconcileError
from reconciler.remote.retries import Transient, WriteOutcome, may_have_landed, settled_write

REFUSED, LOST, UNSENT = ReconcileError("refused"), Transient("lost"), Transient("unsent", maybe_done=False)


def failing(error):
    def call():
        raise error

    return call


def test_a_confirmed_write_is_not_checked():
    assert settled_write(lambda: None, failing(AssertionError())) == WriteOutcome("done")


@pytest.mark.parametrize("error", [REFUSED, LOST, UNSENT])
def test_a_failed_write_that_the_check_finds_is_done(error):
    outcome = settled_write(failing(error), lambda: True)
    assert outcome == WriteOutcome("done", error)
    outcome.require_done()


@pytest.mark.parametrize(("error", "state"), [(REFUSED, "not done"), (UNSENT, "not done"), (LOST, "unknown")])
def test_a_write_that_is_not_found_is_unknown_only_if_it_may_still_land(error, state):
    outcome = settled_write(failing(error), lambda: False)
    assert outcome == WriteOutcome(state, error)
    with pytest.raises(ReconcileError, match=str(error)):
        outcome.require_done()


def test_a_failed_check_leaves_even_a_refused_write_unknown():
    outcome = settled_write(failing(REFUSED), failing(UNSENT))
    assert outcome == WriteOutcome("unknown", REFUSED, UNSENT)
    with pytest.raises(Transient, match="unsent"):
        outcome.require_done()


def test_a_failure_that_needs_no_check_is_raised():
    with pytest.raises(Transient, match="unsent"):
        settled_write(failing(UNSENT), lambda: True, check_after=may_have_landed)
