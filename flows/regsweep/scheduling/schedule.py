"""What a schedule runs, and when."""

import hashlib
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

from tzlocal import get_localzone_name
lazy from prefect import schedules

from regsweep.monitoring import make_slug
from regsweep_data.redaction import redact_credentials
from regsweep_pipeline.errors import InputError


@dataclass(frozen=True)
class Schedule:
    """Every field is a JSON value."""

    name: str
    arguments: dict[str, Any]  # of the flow
    cron: str | None
    interval_seconds: float | None
    timezone: str | None

    @property
    def deployment_name(self) -> str:
        """The same after a restart, and distinct for each output directory."""
        digest = hashlib.sha256(redact_credentials(self.arguments["out"]).encode()).hexdigest()
        return f"{make_slug(self.name)}-{digest[:6]}"

    def to_prefect_schedule(self) -> schedules.Schedule:
        timezone = self.timezone or get_localzone_name() or "UTC"
        try:
            zone = ZoneInfo(timezone)
        except KeyError, ValueError, OSError:
            raise InputError(f'There is no time zone "{timezone}". Name one such as Europe/Madrid.') from None
        if self.interval_seconds:
            anchor = datetime(2001, 1, 1, tzinfo=zone)  # fixed, so that a restart does not delay the next run
            interval = timedelta(seconds=self.interval_seconds)
            return schedules.Interval(interval, anchor_date=anchor, timezone=timezone)
        try:
            return schedules.Cron(str(self.cron), timezone=timezone)
        except ValueError:
            raise InputError(
                f'"{self.cron}" is not a cron line. It has five fields: minute, hour, day, month and weekday.'
            ) from None
