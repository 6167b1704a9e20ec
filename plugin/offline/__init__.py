"""Recordings and traces: local speech-to-text, replay, evaluation, tuning and reports.

The `pickup` command is its public face.
"""

__all__: list[str] = []
