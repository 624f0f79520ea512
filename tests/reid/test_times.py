from datetime import UTC, date, datetime

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cluster import InputError
from reid.data.times import iso, seconds

DAY = datetime(2027, 1, 3, tzinfo=UTC).timestamp()
EVENING = DAY + 18.5 * 3600


@pytest.mark.parametrize(
    "value",
    [
        *(EVENING, int(EVENING), str(EVENING), 1000 * EVENING, str(int(1e3 * EVENING))),
        *(int(EVENING) * 10**6, int(EVENING) * 10**9, "202701031830", 202701031830),
        *("20270103183000", "20270103_183000", "2027:01:03 18:30:00", "2027/01/03 18:30"),
        *("2027.1.3 18:30", "3 Jan 2027 18:30", "January 3, 2027 6:30 PM", "2027-01-03 6:30 pm"),
        *("2027-01-03T19:30+01:00", "2027-01-03 19:30:00 +0100", "3 Jan 2027 19:30 GMT+1"),
        *("Sun, 03 Jan 2027 18:30:00 GMT", "2027-01-03 18:30:00 UTC", " 2027-01-03T18:30Z "),
        *(datetime(2027, 1, 3, 18, 30), np.datetime64("2027-01-03T18:30", "ns")),
    ],
)
def test_moments(value):
    assert seconds(value) == seconds(value, end_of_day=True) == EVENING


@pytest.mark.parametrize(
    "value",
    [
        *("2027-01-03", "2027/01/03", "20270103", 20270103, 20270103.0, "3 Jan 2027"),
        *("03-Jan-2027", date(2027, 1, 3), np.datetime64("2027-01-03")),
    ],
)
def test_days(value):
    assert seconds(value) == DAY
    assert DAY + 86_399.999 < seconds(value, end_of_day=True) < DAY + 86_400


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        *((value, "spreadsheet's count of days") for value in (46392.77, 46392, "46392.77")),
        *((value, "more than one day") for value in ("03/01/2027", "3.1.2027 18:30", "Jan 2027")),
        *((value, "must be like") for value in ("18:30", "3 Jan", "3/1/27", "yesterday", -1, True)),
        *((value, "must be like") for value in (9e10, np.inf, "2027-13-01", "20271301", [1])),
        ("2027", "a year or a count"),
        ("03012027", "does not start with its year"),
        ("1.79907E+12", "lost digits"),
        ("3 Jan 2027 18:30 CET", "zone CET"),
    ],
)
def test_what_is_refused(value, cause):
    with pytest.raises(InputError, match=cause):
        seconds(value)


@pytest.mark.parametrize("value", [None, "", np.nan, np.datetime64("NaT", "s")])
def test_no_time(value):
    assert np.isnan(seconds(value))


@given(st.floats(1e8, 4e9))
def test_what_is_printed_is_read_back(moment):
    assert seconds(moment) == moment
    assert seconds(iso(moment)) == pytest.approx(moment, abs=1e-6)
