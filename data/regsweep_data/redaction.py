"""Removal of credentials from text that is displayed or stored."""

import re

# In these Azure schemes the part before "@" names a container, unless it has a password.
_CONTAINER = r"\b(?:abfss?|az|adl|wasbs?)://[^\s/:@?#]*@"
# A password may contain any character, so the user information extends to the last "@" before the query.
# A path such as s3://bucket/me@work.csv does not match, because no "user:" precedes it.
_USER_INFO = r"(?<=://)(?:[^\s/:@]*:(?!\d+/)(?:(?!://)[^\s@])*@)?(?:[^\s/?#]*@)?"
_AUTHORITY_PREFIX = re.compile(f"({_CONTAINER})|{_USER_INFO}")
_QUERY = re.compile(r"""(://[^\s?]*)\?[^\s"'<>]*?(?=[.,:;)\]]*(?:[\s"'<>]|$))""")


def redact_credentials(text: str) -> str:
    """Strip `user:password@` and the query string from every URL in `text`."""
    return _QUERY.sub(r"\1", _AUTHORITY_PREFIX.sub(r"\1", text))
