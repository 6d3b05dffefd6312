"""Event detection: from the per-frame results of a recording to time intervals."""
