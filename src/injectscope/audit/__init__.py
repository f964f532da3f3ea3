"""What did a saved evaluation's score really count?"""

from injectscope.audit.result import AuditResult
from injectscope.audit.run import audit_logs
from injectscope.audit.spec import AuditSpec

__all__ = ["AuditResult", "AuditSpec", "audit_logs"]
