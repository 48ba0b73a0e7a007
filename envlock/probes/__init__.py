"""Probes turn a machine into facts. They report and never judge."""
