"""The current model of a lake, at the path that the manual gives."""

from tailwise.jobs.lake.releases import current_model, decide, newest, releases, rollback

__all__ = ["current_model", "decide", "newest", "releases", "rollback"]
