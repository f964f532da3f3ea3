"""What did a saved evaluation's score really count?"""

from injectscope.audit.result import AuditResult
from injectscope.audit.run import audit_logs

__all__ = ["AuditResult", "audit_logs"]
