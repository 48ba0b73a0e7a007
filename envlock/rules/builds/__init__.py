"""Frameworks, their extensions and the project's compiled files, against the GPUs and driver."""

from envlock.rules.builds.archs import missing_architectures, missing_machine_code
from envlock.rules.builds.cpu import cpu_only_files, cpu_only_frameworks
from envlock.rules.builds.driver import driver_too_old, framework_found_none
from envlock.rules.builds.extensions import mismatched_extensions
from envlock.rules.builds.rocm import missing_gfx_targets
from envlock.rules.builds.summary import checked_builds

RULES = (
    missing_architectures,
    missing_machine_code,
    missing_gfx_targets,
    driver_too_old,
    framework_found_none,
    cpu_only_frameworks,
    cpu_only_files,
    mismatched_extensions,
    checked_builds,
)
