"""Labels and time zones as JSON, and back."""

import ast
import datetime
import re
from collections.abc import Hashable
from typing import TypeAlias

import numpy as np
import pandas as pd
from dateutil import tz

Json: TypeAlias = bool | int | float | str | list["Json"] | dict[str, "Json"] | None


def encode(label: Hashable) -> Json:
    """A label of any other kind becomes its text."""
    match label:
        case np.number() | np.bool_():
            return encode(label.item())
        case None | int() | float() | str():
            return label
        case tuple():
            return {"tuple": list(map(encode, label))}
        case datetime.datetime():
            return {"time": label.isoformat(), "zone": zone_text(label.tzinfo)}
        case datetime.date():
            return {"day": label.isoformat()}
        case datetime.timedelta():
            return {"duration": pd.Timedelta(label).isoformat()}
        case pd.Period():
            return {"period": label.ordinal, "frequency": label.freqstr}
        case pd.Interval():
            return {"ends": encode((label.left, label.right)), "closed": label.closed}
    return str(label)


def decode(node: Json) -> object:
    match node:
        case {"tuple": list(items)}:
            return tuple(map(decode, items))
        case {"time": text, "zone": str(zone)}:
            return pd.Timestamp(text).tz_convert(zone_from(zone))
        case {"time": text}:
            return pd.Timestamp(text)
        case {"day": str(text)}:
            return datetime.date.fromisoformat(text)
        case {"duration": text}:
            return pd.Timedelta(text)
        case {"period": ordinal, "frequency": frequency}:
            return pd.Period(ordinal=ordinal, freq=frequency)
        case {"ends": {"tuple": [left, right]}, "closed": closed}:
            return pd.Interval(decode(left), decode(right), closed)
    return node


def zone_text(zone: datetime.tzinfo | None) -> str | None:
    if isinstance(zone, datetime.timezone) and zone is not datetime.UTC:
        return f"timezone({zone.tzname(None)!r}, {zone.utcoffset(None).total_seconds()})"
    return None if zone is None else str(zone)


def zone_from(text: str) -> datetime.tzinfo:
    """Times are saved as instants, so a zone that cannot be made again gives way to UTC."""
    call = re.fullmatch(r"([\w.]+)\((.*)\)", text)
    try:
        match call and [call[1], *ast.literal_eval(f"[{call[2]}]")]:
            case ["timezone", str(name), float(seconds)]:
                return datetime.timezone(datetime.timedelta(seconds=seconds), name)
            case ["pytz.FixedOffset", int(minutes)]:
                return datetime.timezone(datetime.timedelta(minutes=minutes))
            case ["tzutc" | "tzlocal" | "tzoffset" | "tzstr" as kind, *arguments]:
                return getattr(tz, kind)(*arguments)
            case ["tzfile", path]:
                # By its name, since the path belongs to the machine that saved it.
                name = path.rpartition("zoneinfo/")[2]
                is_name = re.fullmatch(r"\w[\w/+-]*", name)
                return (is_name and tz.gettz(name)) or datetime.UTC
        return pd.DatetimeTZDtype(tz=text).tz
    except (KeyError, OSError, SyntaxError, TypeError, ValueError):
        return datetime.UTC
