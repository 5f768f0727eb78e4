"""A Pulumi policy pack. docs/reference/policy.md says how to run it, and what a rule can read."""

from gpu_loans import violation
from pulumi_policy import (
    EnforcementLevel,
    PolicyPack,
    ReportViolation,
    ResourceValidationArgs,
    ResourceValidationPolicy,
)


def validate(args: ResourceValidationArgs, report: ReportViolation) -> None:
    if message := violation(args.resource_type, args.props):
        report(message, None)


PolicyPack(
    "spur-loans",
    enforcement_level=EnforcementLevel.MANDATORY,
    policies=[ResourceValidationPolicy("gpu-loans-end", "A GPU pool has `until` or `autoscale`.", validate)],
)
