"""The simulation's time, which is a number of hours, and its own reading of a pool's terms."""

from datetime import datetime, timedelta, timezone

MIDNIGHT = datetime(2031, 3, 3, tzinfo=timezone.utc)
HOURS_AHEAD = {"UTC": 0, "Asia/Tokyo": 9}


def instant(hour):
    return (MIDNIGHT + timedelta(hours=hour)).isoformat()


def set_hour(sandbox, hour):
    """Terms change on the hour, and the clock runs on. So it is set well inside one."""
    sandbox.set_time(instant(hour + 0.25))


def daily(start, hours, size):
    return {"start": f"0 {start} * * *", "duration": f"{hours}h", "size": size}


def has_ended(inputs, hour):
    return "until" in inputs and datetime.fromisoformat(inputs["until"]) <= MIDNIGHT + timedelta(hours=hour)


def size_at(inputs, hour):
    """None is every match."""
    if has_ended(inputs, hour):
        return 0
    local = hour + HOURS_AHEAD[inputs.get("timezone", "UTC")]
    sizes = [
        window["size"]
        for window in inputs.get("schedule", ())
        if (local - int(window["start"].split()[1])) % 24 < int(window["duration"].rstrip("h"))
    ]
    return max(sizes, default=inputs.get("size"))
