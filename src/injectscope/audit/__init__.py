"""What did a saved evaluation's score really count?"""

from injectscope.audit.run import audit_logs

__all__ = ["audit_logs"]
